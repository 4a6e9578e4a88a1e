"""A repository with the headers of the installed TensorFlow, pybind11 and Python."""

load("//:native.bzl", "TENSORFLOW_INCLUDES")

_BUILD = """
package(default_visibility = ["//visibility:public"])

cc_library(name = "tensorflow_headers", hdrs = glob(["tensorflow/**"]), includes = %s)

cc_library(
    name = "pybind11_headers",
    hdrs = glob(["pybind11/**", "python/**"]),
    includes = ["pybind11", "python"],
)
"""

def _installed(context):
    python = context.getenv("PYTHON") or "python3"
    found = context.execute([python, context.path(Label("//bazel:find_tensorflow.py"))])
    if found.return_code != 0:
        fail("%s needs a suitable TensorFlow and pybind11. Name another in PYTHON.\n%s" % (python, found.stderr))
    facts = json.decode(found.stdout)

    # An upgrade in place must be noticed.
    for header in ("release_version.h", "version.h"):
        context.watch(facts["tensorflow"] + "/include/tensorflow/core/public/" + header)
    context.symlink(facts["tensorflow"] + "/include", "tensorflow")
    context.symlink(facts["pybind11"], "pybind11")
    context.symlink(facts["python"], "python")
    includes = [("tensorflow/" + folder).removesuffix("/.") for folder in TENSORFLOW_INCLUDES]
    context.file("BUILD", _BUILD % repr(includes))
    context.file("facts.bzl", "INSTALLED = %s\n" % repr(facts))

installed = repository_rule(_installed, environ = ["PATH"], local = True)
