"""Small native programs that print their own stack, as the core would record it."""

import json
import os
import re
import shutil
import subprocess

import pytest

_PROBE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
void probe_(void) {
  void* returns[64];
  for (int at = backtrace(returns, 64) - 1; at > 0; --at) {
    Dl_info info;
    struct link_map* map;
    dladdr1(returns[at], &info, (void**)&map, RTLD_DL_LINKMAP);
    char* path = realpath(*map->l_name ? map->l_name : "/proc/self/exe", 0);
    printf("[\"%s\", %lu]\n", path, (unsigned long)returns[at] - map->l_addr - 1);
  }
  exit(0);
}
"""


def require(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def build(compiler, source, text, *flags):
    """The executable. The text's call of `probe_` prints the stack and exits."""
    require(compiler)
    folder = source.parent
    source.write_bytes(text.encode("latin-1"))
    probe = ["cc", "-shared", "-fPIC", "-o", "libprobe.so", "-xc", "-", "-ldl"]
    subprocess.run(probe, input=_PROBE, text=True, cwd=folder, check=True)
    linking = ["-L.", "-lprobe", "-Xlinker", f"-rpath={folder}", "-Xlinker", "--build-id"]
    command = [compiler, source.name, "-o", source.stem, *linking, *flags]
    subprocess.run(command, cwd=folder, check=True)
    return source.with_suffix("")


def build_id(path):
    words, english = [require("readelf"), "-n", path], os.environ | {"LC_ALL": "C"}
    match = re.search(r"Build ID: (\w+)", subprocess.check_output(words, text=True, env=english))
    return match[1] if match else ""


def frames(program):
    """Outermost first, as in a `frames` chunk."""
    places = map(json.loads, subprocess.check_output([program], text=True).splitlines())
    return [
        {"kind": "native", "module": module, "build_id": build_id(module), "address": address}
        for module, address in places
    ]
