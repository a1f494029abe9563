//! The control area's part for PCI. The guest can write all of it, so each value is read once and
//! checked.

use std::mem::offset_of;

use cokern_abi::{cokern_config_access, cokern_control, cokern_function, cokern_pci};
use cokern_devices::{GuestRam, Window};

use crate::BusError;
use crate::capability::EXTENDED_END;

pub struct Mailbox {
    window: Window,
    function_count: u32,
    answered: u32,
}

fn is_valid(access: &cokern_config_access, function_count: u32) -> bool {
    u32::from(access.function) < function_count
        && matches!(access.size, 1 | 2 | 4)
        && access.offset.is_multiple_of(access.size)
        && access.offset < EXTENDED_END
}

impl Mailbox {
    /// `control` is the control area's address. The guest has not started.
    pub fn new(ram: GuestRam, control: u64) -> Self {
        Self {
            window: Window::new(ram, control + offset_of!(cokern_control, pci) as u64),
            function_count: 0,
            answered: 0,
        }
    }

    /// The caller keeps to `COKERN_MAX_FUNCTIONS`.
    pub fn add_function(&mut self, function: cokern_function) {
        let offset = offset_of!(cokern_pci, functions)
            + self.function_count as usize * size_of_val(&function);
        self.window.write(offset, function);
        self.function_count += 1;
        self.window
            .store(offset_of!(cokern_pci, function_count), self.function_count);
    }

    /// A copy of the access that awaits [`Self::answer`], if any. It is a possible one.
    pub fn access(&self) -> Result<Option<cokern_config_access>, BusError> {
        let asked = offset_of!(cokern_pci, asked);
        if !self.window.is_asked(asked, self.answered)? {
            return Ok(None);
        }
        let access = self.window.read(offset_of!(cokern_pci, access));
        match is_valid(&access, self.function_count) {
            true => Ok(Some(access)),
            false => Err(BusError::Access(access)),
        }
    }

    pub fn answer(&mut self, result: u32) {
        self.answered = self.answered.wrapping_add(1);
        self.window.store(offset_of!(cokern_pci, result), result);
        self.window
            .store(offset_of!(cokern_pci, answered), self.answered);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_access_lies_within_one_register_of_a_lent_function() {
        let is_valid = |function, offset, size| {
            let access = cokern_config_access {
                function,
                offset,
                size,
                ..Default::default()
            };
            is_valid(&access, 2)
        };
        assert!(is_valid(1, 0xffc, 4) && is_valid(0, 0xfff, 1) && is_valid(0, 6, 2));
        for (function, offset, size) in [
            (2, 0, 4),
            (0, 0x1000, 1),
            (0, 2, 4),
            (0, 0, 3),
            (0, 0, 0),
            (0, 0, 8),
        ] {
            assert!(!is_valid(function, offset, size));
        }
    }
}
