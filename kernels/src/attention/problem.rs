//! The sizes and layouts of an attention problem.

use std::ops::Range;

use crate::Slice;
use crate::format::Strides;

/// The strides of a tensor `[batch…, heads, rows, columns]`.
#[derive(Clone, Debug)]
pub struct HeadStrides {
    /// One for each of [`Attention::batch`].
    pub batch: Vec<usize>,
    /// From one head to the next.
    pub head: usize,
    /// Those of a head's matrix.
    pub matrix: Strides,
}

/// The order in memory of a dense output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeadOrder {
    /// `[batch][head][row][column]`.
    Apart,
    /// `[batch][row][head][column]`: a row's heads are side by side.
    Joined,
}

/// `softmax(scale Q Kᵀ + mask) V`, for each head. No size is 0.
#[derive(Clone, Debug)]
pub struct Attention {
    /// The sizes of the batch axes.
    pub batch: Vec<usize>,
    /// The heads of the keys and the values.
    pub key_heads: usize,
    /// The adjacent heads of the queries that share each of those.
    pub group: usize,
    /// The rows of Q.
    pub queries: usize,
    /// The rows of K and V.
    pub keys: usize,
    /// The columns of Q and K.
    pub depth: usize,
    /// The columns of V.
    pub value_depth: usize,
    /// The factor of the products.
    pub scale: f32,
    /// If it is causal, query `i` sees the keys up to `i` plus this.
    pub diagonal: Option<isize>,
    /// The share of the probabilities that are dropped.
    pub dropout: f32,
    /// The layout of Q.
    pub query: HeadStrides,
    /// The layout of K.
    pub key: HeadStrides,
    /// The layout of V.
    pub value: HeadStrides,
    /// The layout of the mask, which has the queries' heads. If it is boolean, false hides a key.
    pub mask: Option<HeadStrides>,
}

/// What both passes read.
#[derive(Clone, Copy, Debug)]
pub struct Inputs<'a> {
    /// Q.
    pub query: Slice<'a>,
    /// K.
    pub key: Slice<'a>,
    /// V.
    pub value: Slice<'a>,
    /// Ignored if the problem has none.
    pub mask: Slice<'a>,
    /// Chooses what dropout drops.
    pub seed: u64,
}

/// The matrix of one head.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    pub data: Slice<'a>,
    pub strides: Strides,
}

impl Matrix<'_> {
    /// The same from `row` and `column` on.
    pub fn from(self, row: usize, column: usize) -> Self {
        Matrix { data: self.data.skip(self.strides.at(row, column)), ..self }
    }
}

/// The inputs of one head of the queries.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    /// Counted through the batch.
    pub number: usize,
    /// That of its keys and values.
    pub key_head: usize,
    pub query: Matrix<'a>,
    pub key: Matrix<'a>,
    pub value: Matrix<'a>,
    pub mask: Option<Matrix<'a>>,
    pub seed: u64,
}

/// A dense output, whose heads never share an element.
#[derive(Clone, Copy)]
pub(super) struct DenseHeads {
    pub order: HeadOrder,
    /// In each item of the batch.
    pub heads: usize,
    pub rows: usize,
    pub columns: usize,
}

impl DenseHeads {
    pub fn pitch(self) -> usize {
        if self.order == HeadOrder::Joined { self.heads * self.columns } else { self.columns }
    }

    /// Where a row starts, in a head that is counted through the batch.
    pub fn start(self, head: usize, row: usize) -> usize {
        let first_row = match self.order {
            HeadOrder::Apart => head * self.rows,
            HeadOrder::Joined => head / self.heads * self.heads * self.rows + head % self.heads,
        };
        first_row * self.columns + row * self.pitch()
    }
}

impl Attention {
    pub(super) fn items(&self) -> usize {
        self.batch.iter().copied().fold(1, usize::saturating_mul)
    }

    /// Of the queries, in all the batch.
    pub(super) fn all_heads(&self) -> usize {
        self.items().saturating_mul(self.key_heads).saturating_mul(self.group)
    }

    /// Panics unless every offset into a dense output can be computed without wrapping.
    pub(super) fn check_sizes(&self) {
        let per_head = self.queries.max(self.keys).saturating_mul(self.depth.max(self.value_depth));
        assert!(self.all_heads().saturating_mul(per_head) < usize::MAX);
    }

    /// About how many cycles a forward pass takes.
    pub(super) fn cycles(&self) -> usize {
        let factors = [self.queries.max(4), self.keys, self.depth + self.value_depth];
        factors.into_iter().fold(self.all_heads(), usize::saturating_mul) / 16
    }

    /// An output with a row for each query.
    pub(super) fn query_rows(&self, order: HeadOrder, columns: usize) -> DenseHeads {
        DenseHeads { order, heads: self.key_heads * self.group, rows: self.queries, columns }
    }

    /// One head of `data`, which has `heads` in each item of the batch.
    pub(super) fn matrix<'a>(
        &self,
        data: Slice<'a>,
        strides: &HeadStrides,
        heads: usize,
        number: usize,
    ) -> Matrix<'a> {
        let mut start = number % heads * strides.head;
        let mut item = number / heads;
        for (size, stride) in self.batch.iter().zip(&strides.batch).rev() {
            start += item % size * stride;
            item /= size;
        }
        Matrix { data: data.skip(start), strides: strides.matrix }
    }

    pub(super) fn head<'a>(&self, inputs: &Inputs<'a>, number: usize) -> Head<'a> {
        let heads = self.key_heads * self.group;
        let shared =
            |data, strides| self.matrix(data, strides, self.key_heads, number / self.group);
        Head {
            number,
            key_head: number / self.group,
            query: self.matrix(inputs.query, &self.query, heads, number),
            key: shared(inputs.key, &self.key),
            value: shared(inputs.value, &self.value),
            mask: self
                .mask
                .as_ref()
                .map(|strides| self.matrix(inputs.mask, strides, heads, number)),
            seed: inputs.seed,
        }
    }

    /// Those of `keys` that any of `queries` sees.
    pub(super) fn visible(&self, keys: Range<usize>, queries: &Range<usize>) -> Range<usize> {
        let end =
            self.diagonal.map_or(keys.end, |diagonal| queries.end.saturating_add_signed(diagonal));
        keys.start..end.clamp(keys.start, keys.end)
    }
}
