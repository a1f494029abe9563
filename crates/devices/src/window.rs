//! A structure in the control area. The guest can write all of it at any time.

use std::sync::atomic::Ordering;

use vm_memory::{ByteValued, Bytes, GuestAddress};

use crate::GuestRam;

const IN_RAM: &str = "the loader puts the control area in lent RAM";

#[derive(Debug, thiserror::Error)]
#[error("request {asked:#x} cannot follow request {answered:#x}")]
pub struct OutOfTurn {
    pub asked: u32,
    pub answered: u32,
}

pub struct Window {
    ram: GuestRam,
    address: u64,
}

impl Window {
    pub fn new(ram: GuestRam, address: u64) -> Self {
        Self { ram, address }
    }

    fn at(&self, offset: usize) -> GuestAddress {
        GuestAddress(self.address + offset as u64)
    }

    pub fn load(&self, offset: usize) -> u32 {
        (self.ram.memory.load(self.at(offset), Ordering::Acquire)).expect(IN_RAM)
    }

    pub fn store(&self, offset: usize, value: u32) {
        let place = self.at(offset);
        (self.ram.memory.store(value, place, Ordering::Release)).expect(IN_RAM);
    }

    pub fn read<T: ByteValued>(&self, offset: usize) -> T {
        self.ram.memory.read_obj(self.at(offset)).expect(IN_RAM)
    }

    pub fn write<T: ByteValued>(&self, offset: usize, value: T) {
        (self.ram.memory.write_obj(value, self.at(offset))).expect(IN_RAM);
    }

    /// Whether the guest's count of requests, at `offset`, is one ahead of our answers.
    pub fn is_asked(&self, offset: usize, answered: u32) -> Result<bool, OutOfTurn> {
        let asked = self.load(offset);
        match asked.wrapping_sub(answered) {
            0 => Ok(false),
            1 => Ok(true),
            _ => Err(OutOfTurn { asked, answered }),
        }
    }
}
