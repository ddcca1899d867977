"""Adds the startup files that let `import msaf` alone load the plugin. The metadata is in setup.cfg."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

# From Python 3.15, a .start file replaces the import lines of the .pth file with the same stem (PEP 829).
STARTUP_FILES = {
    "msaf_camhsa.pth": "import msaf_camhsa.hook; msaf_camhsa.hook.install_hook()\n",
    "msaf_camhsa.start": "msaf_camhsa.hook:install_hook\n",
}


class BuildWithStartupFiles(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel ignores the build directory, but includes the files in its own root.
        root = Path(self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib)
        root.mkdir(parents=True, exist_ok=True)
        for name, content in STARTUP_FILES.items():
            (root / name).write_text(content)


setup(cmdclass={"build_py": BuildWithStartupFiles})
