"""What a loader's worker prepares for the CUDA engine, so that each loss only has to copy its tables."""

from dataclasses import dataclass, field, replace

from gtc_k2.data.dataset import Batch
from gtc_k2.engines.cuda.plan import plan_for_cuda
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.loss.denominator import Denominator
from gtc_k2.loss.transducer.graphs import keep_cuda_plan

TRANSDUCER_TOPOLOGY = "monotonic"


@dataclass
class MmiBatch(Batch):
    """A batch with LF-MMI's numerators. Its ``graphs`` stay without the n-gram, for the CTC loss of a middle layer."""

    numerators: GraphBatch = field(kw_only=True)


def planned(batch: Batch, denominator: Denominator | None) -> Batch:
    """The batch with a plan for each of its graphs, and with the numerators of ``denominator`` if there is one."""
    batch = replace(batch, graphs=plan_for_cuda(batch.graphs))
    if batch.transducer_graphs is not None:
        keep_cuda_plan(batch.transducer_graphs, TRANSDUCER_TOPOLOGY)
    if denominator is None:
        return batch
    return MmiBatch(**vars(batch), numerators=plan_for_cuda(denominator.numerators(batch.graphs)))
