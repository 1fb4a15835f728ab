//! Output that is mostly a copy of the input, without the copy.

use std::ops::Range;

use bytes::BytesMut;

/// The bytes for one peer: `buffer`, then a run of `input` that has not been copied.
pub struct Output<'a> {
    buffer: &'a mut BytesMut,
    input: &'a [u8],
    run: Range<usize>,
}

impl<'a> Output<'a> {
    pub fn new(buffer: &'a mut BytesMut, input: &'a [u8]) -> Self {
        Output { buffer, input, run: 0..0 }
    }

    /// Passes on `len` bytes of the input, from `start`.
    #[inline]
    pub fn forward(&mut self, start: usize, len: usize) {
        if self.run.end != start {
            self.buffer();
            self.run.start = start;
        }
        self.run.end = start + len;
    }

    /// The place for bytes of the proxy's own, after all that was forwarded.
    #[inline]
    pub fn buffer(&mut self) -> &mut BytesMut {
        if !self.run.is_empty() {
            self.buffer.extend_from_slice(&self.input[self.run.clone()]);
            self.run.start = self.run.end;
        }
        self.buffer
    }

    /// The run of input that follows the buffer.
    pub fn finish(self) -> Range<usize> {
        self.run
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_precedes_a_gap_or_an_insertion_is_copied() {
        let mut buffer = BytesMut::new();
        let mut output = Output::new(&mut buffer, b"abcdefg");
        output.forward(0, 1);
        output.forward(2, 1);
        output.buffer().extend_from_slice(b"-");
        output.forward(3, 2);
        output.forward(5, 2);
        assert_eq!(output.finish(), 3..7);
        assert_eq!(buffer, b"ac-".as_slice());
    }
}
