"""From the files of several sources to the alternatives of each utterance, and to their merged labels."""
