//! Vectors for tokens and for positions.

use super::{Layer, Module, Visitor};
use crate::autograd::{Parameter, Rng};
use crate::error::ensure;
use crate::memory::DType;
use crate::{Result, Tensor, axis};

/// A learned vector for each of some indices. Its input is i64. Clones share the vectors.
///
/// ```
/// use anydnn::nn::{Embedding, Layer};
/// use anydnn::{Tensor, autograd::Rng};
///
/// let words = Embedding::builder(1000, 16).padding_index(0).build(&Rng::new(0))?;
/// let vectors = words.forward(&Tensor::new([[17, 4, 0]])?)?;
/// assert_eq!(vectors.dims(), [1, 3, 16]);
/// // An output layer can share the weight.
/// assert_eq!(vectors.linear(&words.weight().tensor(), None)?.dims(), [1, 3, 1000]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Embedding {
    weight: Parameter,
    padding_index: Option<usize>,
}

/// The options of an [`Embedding`].
#[derive(Clone, Debug)]
#[must_use]
pub struct EmbeddingBuilder {
    rows: usize,
    features: usize,
    padding_index: Option<usize>,
}

impl Embedding {
    /// Starts a layer for the indices below `rows`.
    pub fn builder(rows: usize, features: usize) -> EmbeddingBuilder {
        EmbeddingBuilder { rows, features, padding_index: None }
    }

    /// The vectors, `[rows, features]`.
    pub fn weight(&self) -> &Parameter {
        &self.weight
    }
}

impl EmbeddingBuilder {
    /// An index whose vector starts as zeros, and gets no gradient.
    pub fn padding_index(self, index: usize) -> Self {
        EmbeddingBuilder { padding_index: Some(index), ..self }
    }

    /// Draws the vectors from the standard normal distribution.
    pub fn build(self, rng: &Rng) -> Result<Embedding> {
        let EmbeddingBuilder { rows, features, padding_index } = self;
        if let Some(index) = padding_index {
            ensure!(index < rows, InvalidArgument, "padding_index", "one below {rows}", "{index}");
        }
        let weight = Parameter::new(&rng.normal([rows, features])?)?;
        if let Some(index) = padding_index {
            weight.update(|values| values[index * features..][..features].fill(0.0))?;
        }
        Ok(Embedding { weight, padding_index })
    }
}

impl Layer for Embedding {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.embedding(&self.weight.tensor(), self.padding_index)
    }
}

impl Module for Embedding {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.parameter("weight", &self.weight);
    }
}

/// Turns queries or keys `[…, L, E]` by angles that grow with their positions. See [`Tensor::rotary`].
///
/// ```
/// use anydnn::{Tensor, nn::RotaryEmbedding};
///
/// let rotary = RotaryEmbedding::new(2, 10_000.0)?;
/// let turned = rotary.forward(&Tensor::new([[1.0, 0.0]])?, 3)?.to_values()?;
/// assert!((turned[0] - 3f32.cos()).abs() < 1e-6 && (turned[1] - 3f32.sin()).abs() < 1e-6);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RotaryEmbedding {
    frequencies: Tensor,
    interleaved: bool,
}

impl RotaryEmbedding {
    /// Turns the first `features`. At each position, pair `i` turns by a further `base^(-2i / features)`.
    pub fn new(features: usize, base: f32) -> Result<RotaryEmbedding> {
        ensure!(
            features.is_multiple_of(2),
            InvalidArgument,
            "features",
            "an even number",
            "{features}"
        );
        ensure!(
            base.is_finite() && base > 0.0,
            InvalidArgument,
            "base",
            "a finite number above 0",
            "{base}"
        );
        let exponents = (Tensor::arange(features / 2)? * 2)?.to_values()?;
        let frequencies =
            exponents.into_iter().map(|exponent| base.powf(exponent / features as f32).recip());
        Ok(RotaryEmbedding {
            frequencies: Tensor::new(Vec::from_iter(frequencies))?,
            interleaved: false,
        })
    }

    /// Whether a pair is neighbours, and not from the two halves. The default is no, as in Llama.
    pub fn interleaved(self, interleaved: bool) -> Self {
        RotaryEmbedding { interleaved, ..self }
    }

    /// Turns `input`, whose first row is at `position`, such as the length of a cache.
    pub fn forward(&self, input: &Tensor, position: usize) -> Result<Tensor> {
        let positions =
            (Tensor::arange(input.size(axis(-2))?)?.to_dtype(DType::F32)? + position as f32)?;
        let angles = (positions.unsqueeze(1) * &self.frequencies)?;
        input.rotary(&angles.cos()?, &angles.sin()?, self.interleaved)
    }
}
