//! The things that are measured, each doing the same work: from one rank's buffer to the other's.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::Result;
use shmfifo::message::{Among, Group, Request};
use shmfifo::{fragment, message};

/// The most messages in a window.
pub const WINDOW: usize = 64;

pub trait Transport {
    fn max_len(&self) -> usize {
        usize::MAX
    }

    /// The two ranks' collectives, if it has any.
    fn among(&self) -> Option<Among<'_, '_, 'static, u8>> {
        None
    }

    fn send(&mut self, bytes: &[u8]) -> Result<()>;

    fn recv(&mut self, buffer: &mut [u8]) -> Result<()>;

    /// Sends every `size` bytes of `window` as a message, once `fill` has written them.
    fn send_window(
        &mut self,
        window: &mut [u8],
        size: usize,
        fill: impl Fn(usize, &mut [u8]),
    ) -> Result<()> {
        window.chunks_exact_mut(size).enumerate().try_for_each(|(n, message)| {
            fill(n, message);
            self.send(message)
        })
    }

    fn recv_window(&mut self, window: &mut [u8], size: usize) -> Result<()> {
        window.chunks_exact_mut(size).try_for_each(|buffer| self.recv(buffer))
    }
}

/// An endpoint, and the rank at the other end.
pub struct FragmentPair(pub fragment::Endpoint, pub usize);

impl Transport for FragmentPair {
    fn max_len(&self) -> usize {
        self.0.fragment_size()
    }

    #[inline(always)]
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self
            .0
            .send_blocking(self.1, 0, bytes, None, |_, _| panic!("a message came out of turn"))?)
    }

    #[inline(always)]
    fn recv(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.0.wait(None, |_, got| got.copy_to(buffer))?;
        Ok(())
    }

    #[inline(always)]
    fn recv_window(&mut self, mut window: &mut [u8], size: usize) -> Result<()> {
        while !window.is_empty() {
            self.0.wait(
                None,
                #[inline(always)]
                |_, got| {
                    let buffer = window.split_off_mut(..size).expect("a message came out of turn");
                    got.copy_to(buffer);
                },
            )?;
        }
        Ok(())
    }
}

/// An endpoint, the rank at the other end, and the group of the two.
pub struct MessagePair(pub message::Endpoint, pub usize, pub Group);

impl Transport for MessagePair {
    fn among(&self) -> Option<Among<'_, '_, 'static, u8>> {
        Some(self.0.typed().among(&self.2))
    }

    #[inline(always)]
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.0.send((self.1, 1), bytes)?)
    }

    #[inline(always)]
    fn recv(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.0.recv((self.1, 1), buffer)?;
        Ok(())
    }

    fn send_window(
        &mut self,
        window: &mut [u8],
        size: usize,
        fill: impl Fn(usize, &mut [u8]),
    ) -> Result<()> {
        Ok(self.0.scope(|scope| {
            let mut requests = Vec::with_capacity(WINDOW);
            for (n, message) in window.chunks_exact_mut(size).enumerate() {
                fill(n, message);
                requests.push(scope.isend((self.1, 2), &*message)?);
            }
            Request::wait_all(&mut requests)
        })?)
    }

    fn recv_window(&mut self, window: &mut [u8], size: usize) -> Result<()> {
        Ok(self.0.scope(|scope| {
            let mut requests = Vec::with_capacity(WINDOW);
            for buffer in window.chunks_exact_mut(size) {
                requests.push(scope.irecv((self.1, 2), buffer)?);
            }
            Request::wait_all(&mut requests)
        })?)
    }
}

impl Transport for &UnixStream {
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.write_all(bytes)?)
    }

    fn recv(&mut self, buffer: &mut [u8]) -> Result<()> {
        Ok(self.read_exact(buffer)?)
    }
}
