//! Tensors that are combined with an output. Every kernel sees its output as rows (pixels, or matrix
//! rows) of adjacent columns (channels).

use super::data_type::Slice;

/// A row of the output.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct OutputRow {
    /// Its number, by which operands are found.
    pub index: usize,
    /// Where its column 0 is.
    pub offset: usize,
}

impl OutputRow {
    /// Row `index` of an output whose rows are `pitch` apart.
    #[inline]
    pub fn at(index: usize, pitch: usize) -> OutputRow {
        OutputRow { index, offset: index * pitch }
    }

    /// The row that is `count` further on.
    #[inline]
    pub fn after(self, count: usize, pitch: usize) -> OutputRow {
        OutputRow { index: self.index + count, offset: self.offset + count * pitch }
    }
}

/// Where an operand keeps the value for each element of the output.
#[derive(Clone, Copy, Debug, Default)]
pub struct Broadcast<'a> {
    /// The size and stride of each digit of a row's index, least significant first. The
    /// sizes' product is the number of rows.
    pub rows: &'a [(usize, usize)],
    /// The stride between columns.
    pub column: usize,
}

impl Broadcast<'_> {
    /// One value for each column.
    pub const PER_COLUMN: Broadcast<'static> = Broadcast { rows: &[], column: 1 };

    #[inline(always)]
    pub(crate) fn row_offset(self, mut row: usize) -> usize {
        let mut offset = 0;
        for &(size, stride) in self.rows {
            if row < size {
                return offset + row * stride;
            }
            offset += row % size * stride;
            row /= size;
        }
        offset
    }
}

/// A tensor that is combined with the output.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    /// Its elements.
    pub data: Slice<'a>,
    /// How they line up with the output.
    pub broadcast: Broadcast<'a>,
}

impl<'a> Operand<'a> {
    /// One value for each column.
    pub fn bias(data: Slice<'a>) -> Self {
        Operand { data, broadcast: Broadcast::PER_COLUMN }
    }

    /// Its values, if it has one f32 for each column.
    pub(crate) fn per_column(self) -> Option<&'a [f32]> {
        match (self.data, self.broadcast) {
            (Slice::F32(data), Broadcast { rows: [] | [(_, 0)], column: 1 }) => Some(data),
            _ => None,
        }
    }
}
