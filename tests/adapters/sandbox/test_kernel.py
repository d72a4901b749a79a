"""A wrong number would leave a call open, and only one architecture runs here."""

import ctypes

import pytest

from massloop.adapters.sandbox.supervisor import kernel

UNKNOWN = -1


@pytest.mark.sandbox
@pytest.mark.parametrize(("column", "architecture"), list(enumerate(kernel.ARCHITECTURES.values())))
def test_the_numbers_of_system_calls_are_those_that_libseccomp_has(column, architecture):
    resolve = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name_arch
    theirs = {
        name: resolve(ctypes.c_uint32(architecture), name.encode()) for name in kernel._NUMBERS
    }
    # Other negative numbers stand for calls that the architecture lacks.
    known = {name: n if n >= 0 else None for name, n in theirs.items() if n != UNKNOWN}
    assert len(theirs) - len(known) <= 5
    assert known == {name: kernel._NUMBERS[name][column] for name in known}
