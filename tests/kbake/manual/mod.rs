//! Installing kbake, its help, and the commands in its docs.
