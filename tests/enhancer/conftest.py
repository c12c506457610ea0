import pytest

import pyroav as pav


@pytest.fixture(scope="session")
def talker(scene):
    return pav.fit(pav.preset(), scene.folder / "clean.mkv").model


@pytest.fixture(scope="session")
def gained():
    def si_sdr_gained(model, noisy, clean, **options):
        voice = pav.enhance(model, noisy, **options).sound.samples[0]
        return pav.datasets.si_sdr(voice, clean) - pav.datasets.si_sdr(noisy.waveform, clean)

    return si_sdr_gained
