load("@installed//:facts.bzl", "INSTALLED")
load(
    ":native.bzl",
    "CPU_SOURCES",
    "CUDA_BINDINGS",
    "CUDA_SOURCES",
    "EXPORTS",
    "FLAGS",
    "LINK_FLAGS",
    "NATIVE_BINDINGS",
    "NEWER_INSTRUCTION_SETS",
    "OP_LIBRARIES",
    "SIGNATURE_SOURCES",
)

SUFFIX = INSTALLED["suffix"]

HEADERS = glob([
    "cc/**/*.h",
    "cuda/*.h",
])

SHARED_FLAGS = LINK_FLAGS + ["-Wl,--version-script=$(location %s)" % EXPORTS]

ON_CPU_LIBRARY = [
    "-L$(BINDIR)",
    "-l:_cpu" + SUFFIX,
    "-Wl,-rpath,$$ORIGIN",
]

config_setting(
    name = "cuda_enabled",
    define_values = {"cuda": "true"},
)

config_setting(
    name = "x86_64",
    values = {"cpu": "k8"},
)

filegroup(
    name = "libraries",
    srcs = [name + SUFFIX for name in [
        "_cpu",
        "_native",
    ] + list(OP_LIBRARIES) if name not in INSTALLED["left_out"]] + select({
        ":cuda_enabled": [":cuda_module"],
        "//conditions:default": [],
    }),
)

cc_library(
    name = "headers",
    textual_hdrs = HEADERS,
    deps = ["@installed//:tensorflow_headers"],
)

# Each depends on the next newer one, which puts them in that order for the linker.
INSTRUCTION_SETS = ["instruction_set_%d" % i for i in range(len(NEWER_INSTRUCTION_SETS))]

[
    cc_library(
        name = INSTRUCTION_SETS[i],
        srcs = [source],
        copts = FLAGS + flags,
        linkstatic = True,
        tags = ["manual"],
        deps = [":headers"] + INSTRUCTION_SETS[i + 1:i + 2],
        alwayslink = True,
    )
    for i, (source, flags) in enumerate(NEWER_INSTRUCTION_SETS.items())
]

cc_library(
    name = "cpu",
    srcs = CPU_SOURCES,
    copts = FLAGS,
    linkstatic = True,
    deps = [":headers"] + select({
        ":x86_64": INSTRUCTION_SETS[:1],
        "//conditions:default": [],
    }),
    alwayslink = True,
)

cc_library(
    name = "signatures",
    srcs = SIGNATURE_SOURCES,
    copts = FLAGS,
    linkstatic = True,
    deps = [":headers"],
)

cc_binary(
    name = "_cpu" + SUFFIX,
    additional_linker_inputs = [EXPORTS],
    linkopts = SHARED_FLAGS,
    linkshared = True,
    deps = [":cpu"],
)

cc_binary(
    name = "_native" + SUFFIX,
    srcs = [NATIVE_BINDINGS],
    additional_linker_inputs = [
        EXPORTS,
        "_cpu" + SUFFIX,
    ],
    copts = FLAGS,
    linkopts = SHARED_FLAGS + ON_CPU_LIBRARY,
    linkshared = True,
    local_defines = ['TFO_TENSORFLOW_VERSION=\\"%s\\"' % INSTALLED["version"]],
    deps = [
        "@installed//:pybind11_headers",
        ":headers",
    ],
)

[
    cc_binary(
        name = name + SUFFIX,
        srcs = sources,
        additional_linker_inputs = [
            EXPORTS,
            "_cpu" + SUFFIX,
        ],
        copts = FLAGS,
        linkopts = SHARED_FLAGS + ON_CPU_LIBRARY + ["-L" + INSTALLED["tensorflow"]] +
                   ["-l:" + library for library in libraries],
        linkshared = True,
        deps = [":signatures"],
    )
    for name, (sources, libraries) in OP_LIBRARIES.items()
]

TOOLCHAIN = [
    "cuda/toolchain.py",
    "native.bzl",
]

NVCC = "'%s' $(location cuda/toolchain.py)" % INSTALLED["executable"]

[
    genrule(
        name = "compile_" + source.replace("/", "_"),
        srcs = [source] + TOOLCHAIN + HEADERS + glob(["cuda/*.cuh"]),
        outs = [source + ".o"],
        cmd = "%s compile $@ %s" % (NVCC, source),
        tags = ["manual"],
    )
    for source in CUDA_SOURCES + [CUDA_BINDINGS]
]

CUDA_OBJECTS = [source + ".o" for source in CUDA_SOURCES + [CUDA_BINDINGS]]

genrule(
    name = "cuda_module",
    srcs = CUDA_OBJECTS + TOOLCHAIN + [EXPORTS],
    outs = ["_cuda" + SUFFIX],
    cmd = "%s link $@ %s" % (NVCC, " ".join(["$(location %s)" % name for name in CUDA_OBJECTS])),
    tags = ["manual"],
)

cc_test(
    name = "cpu_test",
    size = "medium",
    srcs = ["tests/cc/cpu_test.cc"],
    copts = FLAGS,
    linkopts = LINK_FLAGS,
    linkstatic = True,
    deps = [":cpu"],
)
