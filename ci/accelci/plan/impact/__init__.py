"""Selection by use: from a record and a change to the tests that it can break. No module here does any I/O."""
