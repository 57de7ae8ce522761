//! OpenStack, Google's cloud and Azure: their stores, their images and their trials.

mod bakes;
pub(crate) mod rig;
mod servers;
mod trial_script;
