//! Layers, with PyTorch's semantics, defaults and parameter names.
//!
//! ```
//! use anydnn::autograd::Rng;
//! use anydnn::nn::{Activation, BatchNorm2d, Conv2d, Flatten, Linear, Layer, Module, Sequential};
//! use anydnn::optim::{Optimizer, Sgd};
//!
//! let rng = Rng::new(0);
//! let model = Sequential::new()
//!     .then(Conv2d::builder(1, 8, 3).stride(2).bias(false).build(&rng)?)
//!     .then(BatchNorm2d::builder(8).build()?)
//!     .then(Activation::Relu)
//!     .then(Flatten::new())
//!     .then(Linear::builder(8 * 3 * 3, 2).build(&rng)?);
//! let mut optimizer = Sgd::builder(0.1).momentum(0.9).build(model.parameters())?;
//!
//! let (images, labels) = (rng.normal([4, 1, 8, 8])?, [0, 1, 1, 0]);
//! for _ in 0..20 {
//!     optimizer.zero_grad();
//!     model.forward(&images)?.cross_entropy(&labels)?.backward()?;
//!     optimizer.step()?;
//! }
//! assert_eq!(model.forward(&images)?.argmax(1)?, labels);
//! # Ok::<(), anydnn::Error>(())
//! ```
//!
//! These layers compute in the type of their input, and keep their parameters in f32. So casting a model's
//! input to bf16 or f16 is all that mixed precision takes.

mod attention;
mod cache;
mod conv;
mod embedding;
mod init;
mod linear;
mod loss;
pub(crate) mod module;
mod norm;
mod pool;
pub mod quantize;
mod recurrent;
mod reshaping;
mod sequential;
mod simple;
mod transformer;
pub(crate) mod weights;

pub use attention::{Masks, MultiheadAttention, MultiheadAttentionBuilder};
pub use cache::KvCache;
pub use conv::{
    Conv1d, Conv2d, Conv3d, ConvNd, ConvNdBuilder, ConvTranspose1d, ConvTranspose2d,
    ConvTranspose3d, PerAxis,
};
pub use embedding::{Embedding, EmbeddingBuilder, RotaryEmbedding};
pub use init::{Fan, Init};
pub use linear::{Linear, LinearBuilder};
pub use loss::{
    BceLoss, BceWithLogitsLoss, CrossEntropyLoss, HuberLoss, KlDivLoss, L1Loss, MseLoss, NllLoss,
    Reduction,
};
pub use module::{Layer, Mode, Module, Visitor};
pub use norm::{
    BatchNorm1d, BatchNorm2d, BatchNorm3d, BatchNormNd, GroupNorm, InstanceNorm, LayerNorm,
    NormBuilder, RmsNorm,
};
pub use pool::{
    AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d, AdaptiveAvgPoolNd, AvgPool1d,
    AvgPool2d, AvgPool3d, AvgPoolNd, MaxPool1d, MaxPool2d, MaxPool3d, MaxPoolNd,
};
pub use recurrent::{Gru, Lstm, RecurrentBuilder, Rnn};
pub use reshaping::{Glu, Pad, PixelShuffle, Upsample};
pub use sequential::Sequential;
pub use simple::{Dropout, Flatten, PRelu, PReluBuilder, from_fn};
pub use transformer::{TransformerDecoderLayer, TransformerEncoderLayer, TransformerLayerBuilder};

pub use crate::primitive::{Activation, Causal, Interpolation, PadMode};
