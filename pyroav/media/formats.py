"""The formats that are read."""

from av.container import InputContainer

# FFmpeg goes by contents, not by name, and would also follow playlists to files and hosts that the user never named.
CONTAINERS = "asf,avi,dhav,dv,flv,gxf,ivf,live_flv,matroska,mov,mpeg,mpegts,mxf,nsv,nut,ogg,rm,swf,wtv"
SOUND_FILES = (
    "aac,ac3,aiff,alaw,amr,amrnb,amrwb,ape,au,caf,dsf,dss,dts,dtshd,eac3,flac,g722,g729,gsm,iff,ilbc,ircam,loas,mlp,"
    "mp3,mpc,mpc8,mulaw,nistsphere,oma,qcp,s16le,shn,sln,sox,tak,truehd,tta,voc,w64,wav,wv"
)
PICTURE_FILES = "apng,av1,dnxhd,gif,h263,h264,hevc,jpeg_pipe,m4v,mjpeg,mpegvideo,mpjpeg,obu,vc1,vvc,yuv4mpegpipe"
ONLY_MEDIA = {"format_whitelist": f"{CONTAINERS},{SOUND_FILES},{PICTURE_FILES}", "protocol_whitelist": "file"}

# Other formats only estimate their duration, so a shortfall there proves nothing.
FORMATS_WITH_DURATION = {"matroska", "mov", "flac", "avi", "flv"}
FORMATS_WITH_SIZE = {"wav", "aiff", "avi"}
FORMATS_WITHOUT_TRAILER = {"mpegts", "mpeg", "ogg"}
FORMATS_WITHOUT_TIMES = {"aac", "loas", "mp3", "ac3", "eac3", "dts"}  # FFmpeg makes them up, from the first rate
FORMATS_WITH_LATE_STREAMS = {"mpegts", "mpeg"}
WHOLE_FILE = {"probesize": str(1 << 62), "analyzeduration": str(1 << 62), "scan_all_pmts": "1", "fflags": "nobuffer"}


def is_format(container: InputContainer, names: set[str]) -> bool:
    return not names.isdisjoint(container.format.name.split(","))
