"""The network planner against the best recorded result of other planners."""

import csv

from setting import Setting, header, row


def networks(setting: Setting) -> None:
    folder = setting.corpus / "networks"
    with (folder / "reference.tsv").open() as file:
        records = [record for record in csv.DictReader(file, delimiter="\t") if record["cap_log2"] == "-"]
    header("Network", "goalc", "Best peer", "By", "Difference")
    for name in sorted({record["network"] for record in records if setting.only in record["network"]}):
        best, method = min((float(own["log10_madds"]), own["method"]) for own in records if own["network"] == name)
        found = setting.run("plan", folder / f"{name}.json", "--time", 10)["log10_multiply_adds"]
        row(name, f"{found:.3f}", f"{best:.3f}", method, f"{found - best:+.3f}")


def sliced(setting: Setting) -> None:
    network = setting.corpus / "networks/sycamore_n53_m20.json"
    plan = setting.run("plan", network, "--time", 300, "--max-elements", "2^30")
    header("Network", "log10 multiply-adds", "log2 largest", "Sliced labels")
    row(network.stem, f"{plan['log10_multiply_adds']:.3f}", plan["log2_largest"], len(plan["sliced"]))
