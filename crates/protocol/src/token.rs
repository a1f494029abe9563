//! The secret that a guest's agent shares with its supervisor.

use std::{fmt, io};

use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

/// Opens every vsock connection. Compares in constant time and never prints.
#[derive(Clone, Copy, Eq, Serialize, Deserialize)]
pub struct Token([u8; Token::LENGTH]);

impl Token {
    pub const LENGTH: usize = 32;

    pub fn random() -> io::Result<Self> {
        let mut bytes = [0; Self::LENGTH];
        // Requests of up to 256 bytes are never cut short.
        getrandom(&mut bytes, GetRandomFlags::empty())?;
        Ok(Self(bytes))
    }

    pub const fn from_bytes(bytes: [u8; Self::LENGTH]) -> Self {
        Self(bytes)
    }

    pub const fn as_bytes(&self) -> &[u8; Self::LENGTH] {
        &self.0
    }
}

impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Token(..)")
    }
}
