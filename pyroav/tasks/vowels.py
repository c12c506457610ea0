"""The 1989 vowel experiment, from clips."""

from collections.abc import Iterable
from pathlib import Path

from pyroav.datasets import Label, SyntheticTalker, find_clips, read_words
from pyroav.envelopes import Tokens, VowelResults, find_tokens, run_experiment
from pyroav.errors import InputError
from pyroav.media import MouthChoice
from pyroav.media.output import PathLike
from pyroav.progress import progress_bar
from pyroav.tasks.presets import paper
from pyroav.tasks.recordings import read, require_lips, require_sound

Clips = PathLike | Iterable[PathLike]
SYNTHETIC_SECONDS = (90, 30)  # to train and to test


def vowels(
    train: Clips | None = None, test: Clips | None = None, *, mouth: MouthChoice = "auto", seed: int = 0
) -> VowelResults:
    """Recognise vowels in noise from sound, from lips, and from each fusion of them (Sejnowski et al., 1989).

    Args:
        train: clean clips of one talker, or folders of them, with word boundaries that `read_words` finds.
        test: other such clips. With neither, the synthetic talker speaks.
        mouth: as in `load`.
        seed: fixes the split, the starts and the noise.
    """
    if seed < 0:
        raise InputError(f"the seed must be zero or more, not {seed}")
    if train is None and test is None:
        said = (SyntheticTalker().speak(seconds, 2 * seed + n) for n, seconds in enumerate(SYNTHETIC_SECONDS))
        learned, tested = (find_tokens(utterance.recording(), utterance.words) for utterance in said)
    elif train and test:
        labelled = _labelled(train), _labelled(test)
        if shared := {clip.resolve() for clip in labelled[0]} & {clip.resolve() for clip in labelled[1]}:
            raise InputError(f"{min(shared)}: is among both the training and the test clips")
        learned, tested = (_tokens(clips, mouth) for clips in labelled)
    else:
        raise InputError("give both --train and --test clips, or neither for the synthetic talker")
    with progress_bar("Learning and testing", None):
        return run_experiment(learned, tested, paper(), seed)


def _labelled(clips: Clips) -> dict[Path, list[Label]]:
    labelled = {}
    for clip in find_clips(clips):
        if not (words := read_words(clip)):
            raise InputError(f"{clip}: has no word boundaries; put them in {clip.stem}.words.txt or {clip.stem}.align")
        labelled[clip] = words
    return labelled


def _tokens(labelled: dict[Path, list[Label]], mouth: MouthChoice) -> Tokens:
    found: list[Tokens] = []
    with progress_bar("Finding vowels", len(labelled)) as report:
        for clip, words in labelled.items():
            report(len(found), clip.name)
            recording = read(None, clip, mouth=mouth)
            require_sound(recording)
            require_lips(recording)
            found.append(find_tokens(recording, words))
    return Tokens.join(found)
