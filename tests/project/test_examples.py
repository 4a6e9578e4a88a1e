"""The examples learn from their real data."""

import re
import subprocess
import sys
from pathlib import Path

import cluster
import learning_rates
import memory
import mnist
import pytest
import recommender
from routes import CUSTOM_CALL, FUSED


@pytest.fixture(scope="module")
def digits():
    return mnist.load_digits()


@pytest.mark.parametrize("name", [name for name in mnist.OPTIMIZERS if name.startswith("tfo.")])
@pytest.mark.quick_cases(1)
def test_each_optimizer_learns_the_digits(digits, name):
    with FUSED.taken():
        accuracy, _ = mnist.train(mnist.OPTIMIZERS[name](), digits, verbose=0)
    assert accuracy >= 0.88


@pytest.mark.slow
def test_the_digits_example_prints_its_table(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["mnist.py", "--epochs", "1"])
    mnist.main()
    table = capsys.readouterr().out.split("held-out accuracy")[1]
    assert all(name in table for name in mnist.OPTIMIZERS)


@pytest.fixture(scope="module")
def ratings():
    return recommender.load_ratings()


@pytest.mark.slow
def test_row_wise_adagrad_learns_the_ratings_in_four_bytes_a_row(ratings):
    optimizer = recommender.OPTIMIZERS["row-wise Adagrad and Adam"]()
    with FUSED.taken():
        error, _ = recommender.train(optimizer, ratings, epochs=2, verbose=0)
    assert error <= 0.90
    assert recommender.megabytes(optimizer.variables) == pytest.approx(8, abs=0.1)


@pytest.mark.slow
def test_bfloat16_needs_stochastic_rounding_at_a_low_rate(digits):
    with FUSED.taken():
        wide, stochastic, nearest = (
            memory.accuracy(choice, digits, epochs=1)
            for choice in memory.roundings(memory.LOW_RATE).values()
        )
    assert abs(stochastic - wide) <= 0.01 and nearest < wide - 0.1


@pytest.mark.slow
def test_the_memory_example_prints_its_table(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["memory.py", "--epochs", "1", "--only", "all bfloat16"])
    monkeypatch.setattr(recommender, "ROWS", 10_000)
    memory.main()
    accuracy, error = map(float, capsys.readouterr().out.split()[-2:])
    assert accuracy >= 0.85 and error <= 0.95


@pytest.mark.slow
def test_the_recommender_example_prints_its_table(monkeypatch, capsys):
    names = ["Keras Adam", "tfo.Adam, lazy"]
    monkeypatch.setattr("sys.argv", ["recommender.py", "--epochs", "2", "--only", *names])
    monkeypatch.setattr(recommender, "ROWS", 20_000)
    with CUSTOM_CALL.taken():
        recommender.main()
    rows = re.findall(r"^(.+?) +([\d.]+) +[\d.]+ +(\d+)$", capsys.readouterr().out, re.MULTILINE)
    labels, errors, megabytes = zip(*rows, strict=True)
    assert list(labels) == names and max(map(float, errors)) <= 0.92
    assert megabytes == ("5", "5")


# Neither data set fills its last batch, nor its last group of steps.
COMPILED = {"jit_compile": True, "steps_per_execution": 4}


@pytest.mark.parametrize("name", ["tfo.LAMB", "tfo.Adafactor", "tfo.Ranger"])
@pytest.mark.slow
@pytest.mark.full_xla
def test_the_digits_train_under_xla(digits, name):
    (images, labels), held_out = digits
    with CUSTOM_CALL.taken():
        data = ((images[:-5], labels[:-5]), held_out)
        accuracy, _ = mnist.train(mnist.OPTIMIZERS[name](), data, verbose=0, **COMPILED)
    assert accuracy >= 0.88


@pytest.mark.slow
@pytest.mark.full_xla
def test_the_ratings_train_under_xla(ratings):
    optimizer = recommender.OPTIMIZERS["row-wise Adagrad and Adam"]()
    with CUSTOM_CALL.taken():
        error, _ = recommender.train(optimizer, ratings, epochs=2, verbose=0, **COMPILED)
    assert error <= 0.90


@pytest.mark.slow
@pytest.mark.long
def test_two_workers_learn_the_digits_together():
    command = cluster.isolated(
        sys.executable, str(Path(mnist.__file__).with_name("multi_worker.py"))
    )
    output = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=600
    ).stdout
    first, second = map(float, re.findall(r"held-out accuracy (\S+)", output))
    assert first == second >= 0.88


@pytest.mark.slow
def test_the_plot_shows_bounds_that_close_and_a_rate_that_warms_up(tmp_path):
    adabound, radam = learning_rates.plot(tmp_path / "a.png", epochs=1)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    spread = adabound[:, 2] / adabound[:, 0]
    assert spread[0] > 10 and spread[-1] < 2
    assert radam[5, 1] < radam[20, 1] > radam[-1, 1]
