"""Parsing of protocol names and TCP flags."""

import math
import re
from functools import lru_cache

TCP = 6
#: IANA reserves this number. It is used for protocols without a number.
UNNUMBERED = 255

#: IANA's keywords, ten numbers to a line from 0. A slash separates aliases; a dash has no keyword.
_KEYWORDS = """
    hopopt/ip icmp igmp ggp ipv4/ipnip/ipencap st/st2 tcp cbt egp igp
    bbn-rcc-mon/bbn-rcc nvp-ii/nvp pup argus emcon xnet chaos udp/rtp/rtcp/udt mux dcn-meas/dcn
    hmp prm xns-idp trunk-1 trunk-2 leaf-1 leaf-2 rdp irtp iso-tp4
    netblt mfe-nsp merit-inp dccp/sep 3pc idpr xtp ddp idpr-cmtp tp++
    il ipv6 sdrp ipv6-route ipv6-frag idrp rsvp gre dsr/mhrp bna
    esp ah i-nlsp swipe narp mobile tlsp skip ipv6-icmp/icmpv6/icmp6 ipv6-nonxt/ipv6-no
    ipv6-opts - cftp - sat-expak kryptolan rvd ippc - sat-mon
    visa ipcv cpnx cphb wsn pvp br-sat-mon sun-nd wb-mon wb-expak
    iso-ip vmtp secure-vmtp vines ttp/iptm nsfnet-igp dgp tcf eigrp ospfigp/ospf
    sprite-rpc larp mtp ax.25 ipip micp scc-sp/aes-sp3-d etherip encap pri-enc
    gmtp ifmp pnni pim aris scps qnx - ipcomp snp
    compaq-peer ipx-in-ip/ipx-n-ip vrrp pgm zero l2tp ddx iatp stp srp
    uti smp sm ptp isis fire crtp crudp sscopmce/sccopmce iplt
    sps pipe sctp fc rsvp-e2e-ignore mobility-header udplite mpls-in-ip manet hip
    shim6 wesp rohc
"""
_NUMBERS = {name: number for number, names in enumerate(_KEYWORDS.split()) for name in names.split("/")}
_NUMBERS = {name: number for name, number in _NUMBERS.items() if name != "-"} | {"a/n": 107}
#: Not carried in IP, or an exporter's word for "other". Any other word is invalid, so that a column
#: of application names ("DNS", "TLS") is rejected.
_WITHOUT_NUMBER = {
    "arp", "rarp", "llc", "lldp", "loop", "ipx", "ipx/spx", "netbios", "decnet", "atalk", "pppoe", "eapol",
    "ib", "any", "unas", "unknown", "unknown_transport", "other",
}  # fmt: skip

FLAG_BITS = {"F": 1, "S": 2, "R": 4, "P": 8, "A": 16, "U": 32, "E": 64, "C": 128}


def _parse_integer(word: str) -> float:
    if match := re.fullmatch(r"([0-9]{1,9})([.,]0*)?", word):
        return int(match[1])
    return int(word, 16) if re.fullmatch(r"0[xX][0-9a-fA-F]{1,8}", word) else math.nan


def has_no_number(word: str) -> bool:
    """Return whether `word` names a protocol that has no IANA number."""
    return word.casefold() in _WITHOUT_NUMBER


def parse_protocol(word: str) -> float:
    """Return the IANA number for `word`, or NaN if it is neither a number nor a known name."""
    return UNNUMBERED if has_no_number(word) else _NUMBERS.get(word.casefold(), _parse_integer(word))


@lru_cache(maxsize=2**12)
def parse_tcp_flags(word: str) -> float:
    """Return the mask for `word`, a number or flag initials such as ".AP.SF" or "S_RA"; else NaN."""
    letters = word.upper()
    if re.fullmatch(r"[FSRPAUEC._-]+", letters):
        # Flags do not repeat a letter, except across Argus's two directions.
        sides = [side.replace(".", "").replace("-", "") for side in letters.split("_")]
        if all(len(set(side)) == len(side) for side in sides):
            return sum(bit for letter, bit in FLAG_BITS.items() if letter in letters)
    return _parse_integer(word)
