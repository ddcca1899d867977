"""Writers of text formats, MIDI and audio clips, and the manifest that protects existing outputs."""
