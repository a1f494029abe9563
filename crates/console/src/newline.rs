//! Line endings: a terminal wants CR LF, and a log wants LF.

/// Turns CR LF into LF, even where the two arrive apart.
#[derive(Default)]
pub struct LogNewlines {
    holds_return: bool,
}

impl LogNewlines {
    pub fn convert(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut converted = Vec::with_capacity(bytes.len() + 1);
        for &byte in bytes {
            if self.holds_return && byte != b'\n' {
                converted.push(b'\r');
            }
            self.holds_return = byte == b'\r';
            if !self.holds_return {
                converted.push(byte);
            }
        }
        converted
    }

    /// What is still held back when the output ends.
    pub fn finish(&mut self) -> &'static [u8] {
        if std::mem::take(&mut self.holds_return) {
            b"\r"
        } else {
            b""
        }
    }
}

/// Turns LF into CR LF.
pub fn for_terminal(bytes: &[u8]) -> Vec<u8> {
    let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').collect();
    lines.join(&b"\r\n"[..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_return_before_a_newline_goes_however_the_text_is_cut() {
        let text = b"a\r\n\r\r\nb\rc\n\r";
        for size in 1..=text.len() {
            let mut newlines = LogNewlines::default();
            let mut log: Vec<u8> = text
                .chunks(size)
                .flat_map(|piece| newlines.convert(piece))
                .collect();
            log.extend(newlines.finish());
            assert_eq!(log, b"a\n\r\nb\rc\n\r");
        }
    }
}
