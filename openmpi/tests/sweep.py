"""Runs generated programs over stock Open MPI and in the site mode, and says where the site mode is worse.

`make -C openmpi check-generated SEEDS='7 20-30'` starts it. It prints the plan of each seed that fails.
"""

import re
import statistics
import subprocess
import sys
from dataclasses import dataclass

from harness import BUILD, SERIES, environment, launch, launch_on_two_hosts
from stalls import QUICK

PROGRAM = BUILD / "generated"
# The site mode may take this many times as long as stock, and a time slice of the scheduler more.
RATIO, SLICE = 1.25, 0.004
# What shmfifo adds to a rank: a budget of 8 MiB, its code, and the pages of its files that the rank touches.
OWN_MIB = 24
# A seed that seems slow or large is run up to this many times over each, in turn, and the medians decide.
ROUNDS = 5
# It is shorter than the pauses in many plans, so a warning that a pause would bring in a real job comes here too.
SHORT_STALL_TIMEOUT = 0.05
WATCHDOG = 15
REPORT = r"(?m)^shmfifo (?:pml|btl): rank \d+ sent .*\n"


class Fault(Exception):
    """A way in which a job failed, or was worse than over stock."""


class Plan:
    def __init__(self, seed):
        self.seed = seed
        self.words = subprocess.check_output([PROGRAM, "plan", str(seed)], text=True, timeout=WATCHDOG)
        facts = dict(re.findall(r"(\w+)=(\w+)", self.words))
        self.host, self.machines, self.ranks = facts["host"], int(facts["machines"]), int(facts["ranks"])
        self.is_safe = facts["safe"] == "yes"


@dataclass
class Run:
    # By rank and step.
    answers: dict
    # These three are the greatest among the ranks.
    seconds_by_step: dict
    seconds: float
    mib: float
    err: str


def host_settings(plan):
    """The parameters and the variables that choose the plan's host, and keep it to the loopback or the cable."""
    device = "lo" if plan.machines == 1 else "cable"
    # These BTLs take a second to start. Naming `osc` brings back the windows over TCP that Debian leaves out.
    common = {"btl": "^ofi,openib,uct,usnic", "osc": "^ucx"}
    if plan.host == "ucx":
        mca = common | {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any", "osc": "sm,ucx"}
        return mca, ["UCX_TLS=sm,self"] if plan.machines == 1 else ["UCX_TLS=sm,self,tcp", f"UCX_NET_DEVICES={device}"]
    if plan.host == "ofi":
        provider = "mtl_ofi_provider_include" if SERIES == "4.1" else "opal_common_ofi_provider_include"
        return common | {"pml": "cm", "mtl": "ofi", provider: "tcp;ofi_rxm"}, [f"FI_TCP_IFACE={device}"]
    return common | {"pml": "ob1"}, []


def play(plan, name, transport, **mca):
    host, variables = host_settings(plan)
    if transport == "site":
        host["pml"] += ",shmfifo"
    job = [*(word for variable in variables for word in ("-x", variable)), PROGRAM, "play", plan.seed]
    how = {"mca": QUICK | host | mca, "timeout": WATCHDOG}
    try:
        if plan.machines == 1:
            result = launch(transport, plan.ranks, *job, **how)
        else:
            result = launch_on_two_hosts(transport, *job, each=plan.ranks // 2, **how)
    except AssertionError as hang:
        raise Fault(f"{name} hangs{str(hang).partition(' hung')[2]}") from None
    totals = re.findall(r"total seconds (\S+) peak_kib (\d+)", result.out)
    if result.code != 0 or len(totals) != plan.ranks:
        raise Fault(f"{name} fails: {result}")
    if result.err.count("shmfifo pml: rank") != (plan.ranks if transport == "site" else 0):
        raise Fault(f"{name} has the wrong ranks using shmfifo: {result}")
    steps = re.findall(r"(rank \d+) (step \S+) answer (\w+) seconds (\S+)", result.out)
    return Run(
        answers={f"{rank} in {step}": answer for rank, step, answer, _ in steps},
        seconds_by_step={step: max(float(row[3]) for row in steps if row[1] == step) for _, step, _, _ in steps},
        seconds=max(float(seconds) for seconds, _ in totals),
        mib=max(int(kib) for _, kib in totals) / 1024,
        err=re.sub(REPORT, "", result.err),
    )


def play_stock(plan):
    return play(plan, "stock", "default")


def play_impatiently(plan):
    return play(plan, "the impatient site mode", "site", pml_shmfifo_stall_timeout=SHORT_STALL_TIMEOUT)


def differences(plan, stock, site):
    """The faults that need no clock. An unsafe program may get warnings."""
    faults = []
    if wrong := sorted({place for place, _ in stock.answers.items() ^ site.answers.items()}):
        faults.append(f"another answer from {', '.join(wrong)}")

    def lines(run):
        # mpirun warns so when it loses a harmless race with the child that starts another host.
        return {re.sub(r"\d+", "0", line) for line in run.err.splitlines() if "Warning: setpgid(" not in line}

    if lines(site) - lines(stock) and (plan.is_safe or not site.err.startswith("shmfifo: warning:")):
        faults.append(f"prints what stock does not:\n{site.err[:1500]}")
    return faults


def median(runs, figure):
    return statistics.median(getattr(run, figure) for run in runs)


def excesses(stocks, sites):
    faults = []
    if median(sites, "seconds") > RATIO * median(stocks, "seconds") + SLICE:
        by_step = (
            f"{step} {statistics.median(run.seconds_by_step[step] for run in sites) * 1e3:.0f}"
            f" against {statistics.median(run.seconds_by_step[step] for run in stocks) * 1e3:.0f} ms"
            for step in stocks[0].seconds_by_step
        )
        faults.append(f"slow: {', '.join(by_step)}")
    if median(sites, "mib") > median(stocks, "mib") + OWN_MIB:
        faults.append("takes more memory")
    return faults


def judge(plan):
    """The figures of a plan, and its faults."""
    stocks, sites, faults = [], [], []
    # A short timeout would also shorten a stall, so the timed runs have the default.
    while not sites or (excesses(stocks, sites) and len(sites) < ROUNDS):
        stocks.append(play_stock(plan))
        sites.append(play(plan, "the site mode", "site"))
        faults = faults or differences(plan, stocks[-1], sites[-1])
    if not faults and plan.is_safe and median(sites, "seconds") > SHORT_STALL_TIMEOUT:
        faults = differences(plan, stocks[0], play_impatiently(plan))
    ours, theirs = median(sites, "seconds") * 1e3, median(stocks, "seconds") * 1e3
    memory = f"{median(sites, 'mib'):4.0f} against {median(stocks, 'mib'):4.0f} MiB"
    return f"{ours:5.0f} against {theirs:5.0f} ms, {memory}", faults + excesses(stocks, sites)


def seeds_in(words):
    for word in words:
        first, _, last = word.partition("-")
        yield from range(int(first), int(last or first) + 1)


def main(command, *words):
    # It builds the components, and a failure there is no fault of a seed.
    if command == "judge":
        environment()
    plans, failed = [Plan(seed) for seed in seeds_in(words)], []
    if not plans:
        sys.exit("there are no seeds: give some, as in SEEDS='7 20-30'")
    for plan in plans:
        if command == "plan":
            print(f"seed {plan.seed}: {plan.words}", end="")
            continue
        try:
            figures, faults = judge(plan)
        except Fault as fault:
            figures, faults = "no figures", [str(fault)]
        print(f"seed {plan.seed:3} {plan.host} on {plan.machines}: {figures}  {'FAILS' if faults else 'holds'}", flush=True)
        if faults:
            failed.append(plan.seed)
            print(plan.words + "\n".join(f"  * {fault.strip()}" for fault in faults), flush=True)
    if failed:
        sys.exit(f"{len(failed)} of {len(plans)} seeds fail on Open MPI {SERIES}: {' '.join(map(str, failed))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
