"""The MSAF plugin: `Features` and `Segmenter` classes, and patches. Only this package imports `msaf`."""

# Importing MSAF installs the plugin. Finishing that first lets a worker process unpickle any module of this package.
import msaf  # noqa: F401
