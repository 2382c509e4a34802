"""Runs the documentation's commands in a scratch folder, with mocks in place of cards."""

import os
import re
import select
import shlex
import subprocess

import doc_inputs
from conftest import BUILD, ROOT
from doc_blocks import matches

MOCK_FOR_CARD = {
    r"(?<![\w-])pci:[\w:.,=]+": "mock:gfx1100",
    r"(?<![\w-])usb:\d+": "mock-usb:gfx1100",
    r"(?<![\w-])nvidia:\d+": "mock-nvidia:ad102",
}
# These would change the machine or the checkout, or use the network.
NEVER_RUN = re.compile(
    r"\bsudo\b|baregpu +(bind|release|fw +fetch)\b|(^|[;&|] *)(\w+=\S* +)*(scripts/|\.ci/|(ninja|meson|git|pip|apt)\b)"
)
STOP_WORD = "--stop-after-parsing"


def check_syntax(command):
    """Has the shell and baregpu's own parser read a command, and runs nothing."""
    subprocess.run(["bash", "-n", "-c", command], check=True)
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = list(lexer)
    for word in words:
        if re.fullmatch(r"(scripts|packaging)/[\w./-]+|bench/\w+\.py", word):
            assert (ROOT / word).exists(), f"there is no {word}"
    words = words[words[:1] == ["sudo"] :]
    if not words or words[0] not in ("baregpu", "build/baregpu"):
        return
    words = words[1 : next((i for i, word in enumerate(words) if word[:1] in ("|", "&", ">", ";")), len(words))]
    # An unknown option stops the program once all else is parsed. Before the first option, none takes it as its value.
    first_option = next((i for i, word in enumerate(words) if word.startswith("-")), len(words))
    words.insert(first_option, STOP_WORD)
    environment = os.environ | {"BAREGPU_SYSTEM_ROOT": "/nonexistent"}
    result = subprocess.run([BUILD / "baregpu", *words], capture_output=True, text=True, env=environment, timeout=60)
    assert f"argument was not expected: {STOP_WORD}" in result.stderr, f"{command}: {result.stderr}"


class Shell:
    """Keeps the working folder and exported variables from one command to the next."""

    def __init__(self, folder):
        self.folder = folder
        # A command to start each shell under, such as one that changes the user.
        self.wrapper = []
        self.servers = []
        (folder / "build").symlink_to(BUILD)
        for name in ("examples", "tests", "fuzz"):
            (folder / name).symlink_to(ROOT / name)
        # A machine with no PCI devices, so that no command can reach a real one.
        (folder / ".system/sys/bus/pci/devices").mkdir(parents=True)
        self.state = shlex.quote(str(folder / ".state"))
        (folder / ".state").touch()
        self.environment = os.environ | {
            "PATH": f"{BUILD}:{os.environ['PATH']}",
            "BAREGPU_SYSTEM_ROOT": str(folder / ".system"),
        }

    def run(self, step, place):
        if NEVER_RUN.search(step.command):
            check_syntax(step.command)
        else:
            self.execute(step, place)

    def execute(self, step, place):
        command = doc_inputs.provide(step.command, self.folder)
        for card, mock in MOCK_FOR_CARD.items():
            command = re.sub(card, mock, command)
        if server := re.fullmatch(r"(.*[^&])& *(#.*)?", command):
            self.start_server(server[1])
            return
        process = self.start(f"{command}\nstatus=$?; (export -p; printf 'cd %q' \"$PWD\") >{self.state}; exit $status")
        printed = process.communicate()[0]
        context = f"{place}: `{step.command}` exited with {process.returncode} and printed:\n{printed}"
        assert process.returncode == step.status, context
        assert step.output is None or matches(step.output, printed), context

    def start_server(self, command):
        self.servers.append(self.start(f"exec {command}"))
        assert select.select([self.servers[-1].stdout], [], [], 60)[0], f"`{command}` did not start"

    def start(self, script):
        return subprocess.Popen(
            [*self.wrapper, "timeout", "3600", "bash", "-c", f"source {self.state}\n{script}"],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def close(self):
        for server in self.servers:
            server.terminate()
            server.communicate(timeout=60)
