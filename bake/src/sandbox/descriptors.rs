//! Hands open files to the sandbox, which as another user could not open them itself.
//!
//! They travel over the socket that is the sandbox's standard output, against the flow of its
//! answers, just before the call that takes them.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

/// Room for the most that a call takes: the three standard streams.
const SPACE: usize = rustix::cmsg_space!(ScmRights(3));

/// Sends `files`, and closes them here.
pub(super) fn send<const N: usize>(socket: impl AsFd, files: [OwnedFd; N]) -> Result<()> {
    let files = files.each_ref().map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

pub(super) fn receive<const N: usize>() -> Result<[OwnedFd; N]> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    net::recvmsg(io::stdout(), &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
    let files = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(files)) => files.collect(),
        _ => Vec::new(),
    };
    files.try_into().ok().context("the sandbox has not received its files")
}
