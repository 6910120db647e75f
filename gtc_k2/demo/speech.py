"""Synthetic speech from the eSpeak NG library that ``espeakng-loader`` ships."""

import ctypes
import os
from functools import cache

import espeakng_loader
import numpy as np

# From eSpeak NG's speak_lib.h.
_SYNCHRONOUS_OUTPUT = 2
_DO_NOT_EXIT = 0x8000
_CHARACTER_POSITION = 1
_UTF8 = 1
_RATE = 1
_PITCH = 3
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)


class Synthesiser:
    """eSpeak NG's speech synthesiser. The library has one global state, so take the instance from `synthesiser`."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(espeakng_loader.get_library_path())
        data = espeakng_loader.get_data_path()
        self.sample_rate: int = self._library.espeak_Initialize(_SYNCHRONOUS_OUTPUT, 0, os.fsencode(data), _DO_NOT_EXIT)
        if self.sample_rate <= 0:
            raise OSError(f"eSpeak NG could not load its data from {data}")
        self._chunks: list[np.ndarray] = []
        self._callback = _CALLBACK(self._receive)  # without a reference it would be freed while in use
        self._library.espeak_SetSynthCallback(self._callback)

    def speak(self, text: str, voice: str, words_per_minute: int, pitch: int) -> np.ndarray:
        """The samples of ``text``, in [-1, 1]. ``pitch`` goes from 0 to 100."""
        if self._library.espeak_SetVoiceByName(voice.encode()) != 0:
            raise OSError(f"eSpeak NG has no voice {voice}")
        self._library.espeak_SetParameter(_RATE, words_per_minute, 0)
        self._library.espeak_SetParameter(_PITCH, pitch, 0)
        self._library.espeak_ng_SetRandSeed(ctypes.c_long(1))  # breathy voices would follow the clock
        self._chunks = []
        encoded = text.encode()
        size = ctypes.c_size_t(len(encoded) + 1)
        if self._library.espeak_Synth(encoded, size, 0, _CHARACTER_POSITION, 0, _UTF8, None, None) != 0:
            raise OSError(f"eSpeak NG could not speak {text!r}")
        return np.concatenate(self._chunks).astype(np.float32) / 2**15

    def _receive(self, samples: "ctypes._Pointer[ctypes.c_short]", count: int, events: object) -> int:
        if count > 0:
            self._chunks.append(np.ctypeslib.as_array(samples, (count,)).copy())
        return 0


@cache
def synthesiser() -> Synthesiser:
    """The process's one `Synthesiser`."""
    return Synthesiser()
