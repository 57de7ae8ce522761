//! Installing kbake and living with it: `doctor`, `diff`, the help, and the commands in the docs.

mod diff;
mod doctor;
