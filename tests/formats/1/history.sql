PRAGMA user_version=1;
PRAGMA application_id=1633903465;
BEGIN TRANSACTION;
CREATE TABLE cards (
        cell INTEGER NOT NULL, host TEXT NOT NULL, vendor TEXT NOT NULL, device INTEGER NOT NULL,
        attempts INTEGER NOT NULL, failures INTEGER NOT NULL, spoiled INTEGER NOT NULL,
        PRIMARY KEY (cell, host, vendor, device)) WITHOUT ROWID;
INSERT INTO "cards" VALUES(1,'npu-01','cpu',0,3,1,0);
INSERT INTO "cards" VALUES(1,'npu-01','cpu',1,2,2,0);
CREATE TABLE cells (
        id INTEGER PRIMARY KEY, project TEXT NOT NULL, workflow TEXT NOT NULL, name TEXT NOT NULL,
        started REAL NOT NULL, run TEXT NOT NULL, branch TEXT, checkout TEXT, commit_id TEXT,
        whole INTEGER NOT NULL, versions TEXT NOT NULL, UNIQUE (project, workflow, name, started));
INSERT INTO "cells" VALUES(1,'owner/project','ci','unit/box',1798205249.5311,'20261225-132728-de1f6c','main','main','2d94516cdab341b1c6b5d4d7bdc1c99259c4b58e',1,'{"npu-01": {"model": "cpu"}}');
CREATE TABLE results (
        cell INTEGER NOT NULL, test INTEGER NOT NULL, outcome TEXT NOT NULL, seconds REAL NOT NULL,
        cause TEXT NOT NULL, step INTEGER NOT NULL, host TEXT NOT NULL, devices TEXT NOT NULL,
        PRIMARY KEY (cell, test)) WITHOUT ROWID;
INSERT INTO "results" VALUES(1,1,'passed',0.0018,'',0,'npu-01','0');
INSERT INTO "results" VALUES(1,2,'failed',0.0215,'assert 1 == 2',0,'npu-01','0');
INSERT INTO "results" VALUES(1,3,'flaky',0.0011,'assert False',0,'npu-01','0');
INSERT INTO "results" VALUES(1,4,'skipped',0.0,'needs 4 devices, and runner box has 2',0,'','');
CREATE TABLE tests (
        id INTEGER PRIMARY KEY, project TEXT NOT NULL, workflow TEXT NOT NULL, cell TEXT NOT NULL, name TEXT NOT NULL,
        seconds REAL, seen REAL NOT NULL, UNIQUE (project, workflow, cell, name));
INSERT INTO "tests" VALUES(1,'owner/project','ci','unit/box','test_it.py::test_passes',0.0018,1798205249.5311);
INSERT INTO "tests" VALUES(2,'owner/project','ci','unit/box','test_it.py::test_fails',NULL,1798205249.5311);
INSERT INTO "tests" VALUES(3,'owner/project','ci','unit/box','test_it.py::test_flaky',0.0011,1798205249.5311);
INSERT INTO "tests" VALUES(4,'owner/project','ci','unit/box','test_it.py::test_wide',NULL,1798205249.5311);
COMMIT;
