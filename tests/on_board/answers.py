"""Prints the answers of 0.qff, 1.qff, ... to 0.rows, 1.rows, ..., each computed with the heap locked."""

import struct

import micropython

import uqff


def answer(net):
    micropython.heap_lock()
    try:
        return net.run()
    finally:
        micropython.heap_unlock()


def main(models, backend):
    for number in range(models):
        net = uqff.load("%d.qff" % number, backend)
        assert net.backend == backend
        size = len(bytes(net.input))
        with open("%d.rows" % number, "rb") as rows:
            while row := rows.read(size):
                struct.pack_into("%ds" % size, net.input, 0, row)
                print(answer(net), "".join("%02x" % byte for byte in bytes(net.output)))
