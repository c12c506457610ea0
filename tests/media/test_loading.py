import av
import numpy as np
import pytest
import soundfile

from pyroav.errors import InputError
from pyroav.media import FrontEnd, load

NOISE = np.random.default_rng(0).integers(-9000, 9000, (2, 100_003)) / 32_768


@pytest.mark.parametrize("rate", [8000, 44_100, 96_000])
@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "flac"), ("a.mkv", "pcm_s16le"), ("a.wav", "pcm_s24le")])
def test_rounded_timestamps_neither_add_nor_drop_samples(write, name, codec, rate):
    recording = load(write(name, samples=NOISE, rate=rate, sound_codec=codec))
    assert (recording.sound.rate, recording.start, recording.mouths) == (rate, 0, None)
    np.testing.assert_array_equal(recording.sound.samples, NOISE)


@pytest.mark.parametrize("rate", [8000, 44_100])
def test_vorbis_jitter_is_no_gap(tmp_path, rate):
    bursts = NOISE[0] * (np.arange(100_003) % 5000 < 300)
    soundfile.write(tmp_path / "a.ogg", bursts, rate)
    expected, _ = soundfile.read(tmp_path / "a.ogg")
    np.testing.assert_allclose(load(tmp_path / "a.ogg").sound.samples[0, :100_000], expected[:100_000], atol=1e-4)


def test_a_gap_becomes_silence(write):
    expected = NOISE.copy()
    expected[:, 40_000:48_000] = 0
    path = write("a.mkv", samples=NOISE, rate=10_000, sound_codec="pcm_s16le", gap=range(40_000, 48_000))
    np.testing.assert_array_equal(load(path).sound.samples, expected)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mkv", {}),
        ("a.mkv", {"sound_start": 0.5}),
        ("a.mp4", {"sound_codec": "aac", "sound_start": 0.25}),
        ("a.mp4", {"sound_codec": "aac", "times": np.arange(30, 90) / 30}),
        ("a.mov", {"sound_codec": "aac", "times": [0, 0.1, 0.9, 1.0, 1.97, 2.0, 2.02, 2.9]}),
        ("a.webm", {"sound_codec": "libopus", "picture_codec": "libvpx"}),
        ("a.ts", {"sound_codec": "aac"}),
        ("a.mpg", {"sound_codec": "mp2", "picture_codec": "mpeg2video"}),
        ("a.avi", {"sound_codec": "pcm_s16le", "picture_codec": "mpeg4"}),
    ],
)
@pytest.mark.parametrize("stretch", [{}, {"start": 1.7, "end": 2.3}])
def test_click_and_flash_coincide(clapper, claps, name, options, stretch):
    recording = load(clapper(name, **options), mouth="whole", **stretch)
    click, flash = claps(recording)
    assert click == pytest.approx(flash, abs=0.002)
    assert click == pytest.approx(2, abs=0.03 if name in ("a.ts", "a.mpg") else 0.002)  # those begin with priming
    if stretch:
        assert (recording.start, recording.duration) == pytest.approx((1.7, 0.6), abs=1e-4)


def test_a_stretch_is_exactly_those_samples(write):
    path = write("a.mkv", samples=NOISE)
    np.testing.assert_array_equal(load(path, start=3, end=3.5).sound.samples, NOISE[:, 48_000:56_000])
    np.testing.assert_array_equal(load(path, start=6, end=99).sound.samples, NOISE[:, 96_000:])


def test_one_stream_alone_or_sound_from_another_file(write, clapper):
    silent_film = write("a.mp4", frames=np.zeros((50, 48, 64), np.uint8))
    recording = load(silent_film, mouth="whole")
    assert recording.sound is None and recording.spectrum is None
    assert recording.duration == pytest.approx(2) and recording.lips_visible.all()
    assert load(clapper("b.mkv"), video=False).mouths is None
    dubbed = load(silent_film, mouth="whole", audio=write("c.flac", samples=NOISE), start=1)
    np.testing.assert_array_equal(dubbed.sound.samples, NOISE[:, 16_000:])
    assert dubbed.lips_visible[:48].all() and not dubbed.lips_visible[55:].any()


def test_cover_art_is_no_picture(write):
    def as_cover(container, picture):
        picture.disposition = av.stream.Disposition.attached_pic

    cover = np.zeros((1, 32, 32), np.uint8)
    path = write("a.flac", samples=NOISE, frames=cover, picture_codec="png", pix_fmt="rgb24", prepare=as_cover)
    with av.open(path) as container:
        assert container.streams.video
    assert load(path).mouths is None


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_and_mirroring_are_honoured(write, turns, mirrored):
    shown = np.add.outer(np.arange(48) * 3, np.arange(64)).astype(np.uint8)
    stored = np.rot90(shown[:, ::-1] if mirrored else shown, -turns)
    path = write("a.mp4", frames=[stored], prepare=lambda _, p: p.set_display_rotation(90 * turns, hflip=mirrored))
    crop = load(path, mouth=(20, 4, 38, 26), front_end=FrontEnd(margin=0)).mouths.crops[0]
    np.testing.assert_allclose(crop, shown[4:30, 20:58].astype(float), atol=4)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p", "yuv420p10le", "gray", "gray16le", "bgr0"])
def test_every_pixel_format_gives_the_same_greys(write, pix_fmt):
    ramp = np.tile(np.linspace(0, 255, 38), (26, 1)).astype(np.uint8)
    path = write("a.mkv", frames=[ramp], picture_codec="ffv1", pix_fmt=pix_fmt)
    np.testing.assert_allclose(load(path, mouth="whole").mouths.crops[0, 7:-7, 7:-7], ramp.astype(float), atol=2)


def test_wide_pixels_count_as_displayed(write):
    def widen(container, picture):
        picture.codec_context.sample_aspect_ratio = 2

    path = write("a.mp4", frames=np.zeros((1, 48, 64), np.uint8), prepare=widen)
    assert load(path, mouth="whole").mouths.boxes.tolist() == [[0, 0, 128, 48]]


@pytest.mark.parametrize("name", ["a.mkv", "a.flac"])
def test_a_cut_file_keeps_what_decodes_and_says_so(write, caplog, name):
    path = write(name, samples=NOISE)
    load(path)
    assert not caplog.records
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    samples = load(path).sound.samples
    assert 40_000 < samples.shape[1] < 55_000
    np.testing.assert_array_equal(samples, NOISE[:, : samples.shape[1]])
    assert "damaged" in caplog.text


def test_bad_files_are_refused_by_name(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video")
    (tmp_path / "folder.mp4").mkdir()
    soundfile.write(tmp_path / "nan.wav", [0, np.nan, 0], 16_000, "FLOAT")
    soundfile.write(tmp_path / "header.wav", [], 16_000)
    causes = {"missing.mp4": "no such", "empty.mp4": "empty", "text.mp4": "cannot be read", "folder.mp4": "a folder"}
    for name, cause in (causes | {"nan.wav": "not finite", "header.wav": "neither"}).items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            load(tmp_path / name)


@pytest.mark.parametrize(
    "options",
    [{"start": 5}, {"start": -1}, {"start": 2, "end": 1}, {"end": 0}, {"end": np.nan}, {"mouth": (60, 0, 10, 10)}],
)
def test_a_stretch_or_box_outside_the_file_is_refused(clapper, options):
    with pytest.raises(InputError, match=r"a\.mkv: .*(stretch|box)"):
        load(clapper("a.mkv"), **options)


def test_device_files(recordings, caplog):
    loaded = {path.name: load(path, mouth="whole") for path in (recordings / "media").iterdir()}
    assert not caplog.records
    assert loaded["bt601.mov"].start == pytest.approx(0.067, abs=1e-3)
    assert loaded["mediarecorder_chrome57.webm"].start == pytest.approx(0.293)
    assert loaded["sample_wav_format_extensible.wav"].sound.samples.shape == (6, 24_576)
    assert loaded["sample_android_slow_motion.mp4"].sound is None
    *_, width, height = loaded["dolbyVision-hdr.MOV"].mouths.boxes[0]
    assert height > width
    late = loaded["edit_list_positive_shift.mp4"].lips_visible
    assert not late[:44].any() and late[50:490].all()
    assert load(recordings / "originals/damaged.mpg", video=False).duration > 2.68
    assert "damaged or cut short near 2.69 s" in caplog.text
