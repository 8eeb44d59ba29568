"""`station`: a trigger comes, each camera takes a frame, and one verdict goes to the record, the PLC and the page."""
