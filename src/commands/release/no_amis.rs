//! AMIs in a kbake without the `aws` feature, which refuses a file that asks for any.

use std::path::Path;

use anyhow::Result;
use kbake_release::Link;

use super::file::File;
use super::jobs::{ImageJob, Job};
use super::plan::Plan;
use super::receipt::Outputs;
use super::record::Ami;
use super::workplace::Workplace;
use crate::printer::Printer;

pub(super) type Record = serde_json::Value;

pub(super) struct Client;

impl Client {
    pub(super) fn new(_: &File, _: &Link, _: &Printer) -> Result<Self> {
        Ok(Self)
    }
}

pub(super) fn check_names(_: &File, _: &[Job]) -> Result<()> {
    Ok(())
}

pub(super) async fn check_access(_: &Workplace, _: &ImageJob) -> Result<()> {
    Ok(())
}

pub(super) async fn publish(_: &Plan, _: &ImageJob, _: &Path) -> Result<Option<Record>> {
    Ok(None)
}

pub(super) async fn first_lacking(_: &Plan, _: &Outputs) -> Result<Option<String>> {
    Ok(None)
}

pub(super) async fn point(_: &Plan, _: &Outputs, _: bool) -> Result<()> {
    Ok(())
}

pub(super) fn list(_: &Plan, _: &Outputs) -> Result<Vec<Ami>> {
    Ok(Vec::new())
}
