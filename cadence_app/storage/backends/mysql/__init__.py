"""MySQL and MariaDB.

InnoDB locks an index's entry and its row separately, in whichever order a statement comes upon
them, and breaks a deadlock by undoing the smaller transaction, which may be a caller's. So rows
are found without locks and locked only by primary key, and nothing but a caller ever waits.
"""
