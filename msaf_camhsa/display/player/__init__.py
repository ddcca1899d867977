"""One offline HTML file that plays a track and edits its structure."""
