//! A node under Cluster API's providers and kops. `forms` has what they give a machine.

mod bakes;
mod control_plane;
mod forms;
mod secrets;
