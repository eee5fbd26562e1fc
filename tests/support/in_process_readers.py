"""Readers joined to a population in the test's own process."""

from gen2emu.reader import Reader
from gen2emu.scenarios import InProcess


def connect_reader(population, link="nominal", **options):
    return Reader(InProcess(population), link, **options)


def acquire_handle(reader, **query_fields):
    """Singulate the only tag that matches the Query, and return its handle."""
    rn16 = reader.send("Query", q=0, **query_fields)["rn16"]
    reader.send("ACK", rn16=rn16)
    return reader.send("Req_RN", rn16=rn16)["rn16"]


def get_sorted_epcs(population):
    return sorted(population.inspect(index).epc for index in population.indices)
