//! Builds in MinIO, with their images in docker-registry and in the stand-in for EC2.

mod air_gap;
mod amis;
mod charts;
mod strain;
