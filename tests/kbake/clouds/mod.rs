//! OpenStack, Google's cloud and Azure: their stores, their images and their trials.

mod bakes;
mod rig;
mod servers;
mod trial_script;
