"""The mapper `nf-full`: the features of edition 2 of the NF-* datasets, without addresses."""

from pydantic import Field, field_validator

from tanbench.api import FLOW_DIRECTIONS, FLOW_HEADERS, Fields, MapperSpec, Params, Samples, suggest
from tanbench_builtin._nprobe_fields import FIELD_PREFIX, V2_UNITS
from tanbench_builtin.mappers.flows import FLOW_CATEGORICAL, FLOW_UNITS

_FIELD_BY_FEATURE = {
    **{name: name for name in ("duration_ms", *FLOW_HEADERS, *FLOW_DIRECTIONS)},
    **{name: FIELD_PREFIX + name for name in V2_UNITS},
}
_CATEGORICAL = (
    *FLOW_CATEGORICAL, "l7_proto", "client_tcp_flags", "server_tcp_flags", "icmp_type", "icmp_ipv4_type",
    "dns_query_id", "dns_query_type", "ftp_command_ret_code",
)  # fmt: skip
_DENOMINATORS = {
    f"{direction}_{rate}": "duration_ms"
    for direction in ("src_to_dst", "dst_to_src")
    for rate in ("second_bytes", "avg_throughput")
}


class NfFullParams(Params):
    """Parameters of `nf-full`."""

    #: The features to omit.
    drop: list[str] = Field([])

    @field_validator("drop")
    @classmethod
    def _validate_drop(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in _FIELD_BY_FEATURE:
                raise ValueError(f"unknown feature {name!r}. {suggest(name, list(_FIELD_BY_FEATURE))}")
        if set(names) == set(_FIELD_BY_FEATURE):
            raise ValueError("at least one feature must remain")
        return names


def _select_fields(params: NfFullParams) -> dict[str, str]:
    return {feature: field for feature, field in _FIELD_BY_FEATURE.items() if feature not in params.drop}


def compute_nf_full(params: NfFullParams, flows: Fields) -> Samples:
    """Return the 41 NF-* features of `flows`, except those in `params.drop`."""
    return Samples({feature: flows[field] for feature, field in _select_fields(params).items()})


SPECS = [
    MapperSpec(
        name="nf-full",
        summary="The 41 features of the NF-* datasets (edition 2), without addresses",
        citation="Sarhan, Layeghy and Portmann, the NetFlow (NF-*) datasets, University of Queensland",
        table="flows",
        params=NfFullParams,
        map=compute_nf_full,
        units={name: (FLOW_UNITS | V2_UNITS)[name] for name in _FIELD_BY_FEATURE},
        categorical=_CATEGORICAL,
        denominators=_DENOMINATORS,
        needs=lambda params: list(_select_fields(params).values()),
        remedy=(
            "Only the nprobe and nf-* readers supply these, from files of edition v2 or v3. "
            'Use mapper = "netflow8", or list the missing features in `drop`, without "nprobe.".'
        ),
    )
]
