import pytest

from pyroav.datasets import find_clips, read_words
from pyroav.errors import InputError

ALIGN = "0 12500 sil\r\n12500 25000 bin\r\n25000 26000 sp\r\n26000 50000 blue\r\n50000 74500 sil\r\n"
WORDS = [(0.5, 1.0, "bin"), (1.04, 2.0, "blue")]


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_folders_give_their_videos_sorted_and_without_litter(tmp_path):
    videos = [write(tmp_path / name) for name in ["s1/a.mpg", "s1/b.MPG", "s2/video/a.Mov"]]
    for name in ["s1/._a.mpg", "s1/Thumbs.db", "s1/a.align", "__MACOSX/s1/a.mpg", ".trash/c.mp4", "d.mp4/notes.txt"]:
        write(tmp_path / name)
    assert find_clips([tmp_path]) == find_clips(str(tmp_path)) == videos


def test_named_files_keep_their_order_and_come_once(tmp_path):
    a, b, odd = (write(tmp_path / name) for name in ["a.mp4", "b.mp4", "c.unusual"])
    assert find_clips([odd, b, tmp_path]) == [odd, b, a]


def test_linked_folders_are_followed_but_not_round_a_loop(tmp_path):
    write(tmp_path / "disk/s1/a.mpg")
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/s1").symlink_to(tmp_path / "disk/s1")
    (tmp_path / "disk/s1/back").symlink_to(tmp_path / "corpus")
    assert find_clips([tmp_path / "corpus"]) == [tmp_path / "corpus/s1/a.mpg"]


def test_a_missing_path_and_a_folder_without_videos_are_named(tmp_path):
    with pytest.raises(InputError, match="nowhere: no such"):
        find_clips([tmp_path / "nowhere"])
    with pytest.raises(InputError, match="papers: no video"):
        find_clips([write(tmp_path / "papers/._a.mpg").parent])


@pytest.mark.parametrize(
    ("clip", "align"),
    [
        ("a.mpg", "a.align"),
        ("s1/a.mpg", "align/a.align"),
        ("s1/a.mpg", "s1/align/a.align"),
        ("s1/a.mpg", "alignments/s1/a.align"),
        ("s12/s12/a.mpg", "alignments/s12/a.align"),
        ("s1/video/mpg_6000/a.mpg", "s1/align/a.align"),
        ("s1/video/mpg_6000/a.mpg", "alignments/s1/a.align"),
        ("video/s1/a.mpg", "align/s1/a.align"),
        ("s1.mpg_vcd/a.mpg", "s1/align/a.align"),
    ],
)
def test_alignments_are_found_from_any_working_folder(tmp_path, monkeypatch, clip, align):
    clip = write(tmp_path / clip)
    write(tmp_path / align, ALIGN)
    monkeypatch.chdir(clip.parent)
    assert read_words(clip) == read_words(clip.name) == WORDS


def test_another_talkers_alignment_is_not_used(tmp_path):
    write(tmp_path / "alignments/s1/a.align", ALIGN)
    write(tmp_path / "s1/align/a.align", ALIGN)
    assert read_words(write(tmp_path / "s10/a.mpg")) is None


def test_labels_beside_the_clip_come_first(tmp_path):
    write(tmp_path / "take.1.align", ALIGN)
    write(tmp_path / "take.1.words.txt", "0.25\t0.75\tlay\n")
    assert read_words(write(tmp_path / "take.1.mkv")) == [(0.25, 0.75, "lay")]


def test_real_grid_files(recordings):
    assert len(find_clips([recordings / "originals"])) == 4
    words = read_words(recordings / "originals/lrae3s.mpg")
    assert " ".join(word.text for word in words) == "lay red at e three soon"
    assert (words[0].start, words[-1].end) == (0.19, 1.53)
    assert read_words(recordings / "originals/damaged.mpg") is None
    assert read_words(recordings / "talkers/s1/enrol-01.mkv")[0] == (0.12, 0.36, "lay")
