//! The three passes of a layer, as types.

/// One of [`Forward`], [`BackwardData`] and [`BackwardWeights`]. Builders and plans take it as a
/// type parameter, so that each has only the methods of its pass.
pub trait Pass: sealed::Sealed + Copy + std::fmt::Debug + Send + Sync + 'static {}

pub(super) mod sealed {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub enum PassKind {
        Forward,
        BackwardData,
        BackwardWeights,
    }

    #[doc(hidden)]
    pub trait Sealed {
        const KIND: PassKind;
    }
}
pub(super) use sealed::PassKind;

impl PassKind {
    /// oneDNN's name for it.
    pub(super) fn name(self) -> &'static str {
        match self {
            PassKind::Forward => "forward_training",
            PassKind::BackwardData => "backward_data",
            PassKind::BackwardWeights => "backward_weights",
        }
    }

    /// What this pass calls the source, the weights, the bias and the destination.
    pub(super) fn tensor_names(self) -> [&'static str; 4] {
        match self {
            PassKind::Forward => ["src", "weights", "bias", "dst"],
            PassKind::BackwardData => ["diff_src", "weights", "bias", "diff_dst"],
            PassKind::BackwardWeights => ["src", "diff_weights", "diff_bias", "diff_dst"],
        }
    }
}

macro_rules! pass {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub enum $name {}

        impl Pass for $name {}

        impl sealed::Sealed for $name {
            const KIND: PassKind = PassKind::$name;
        }
    )*};
}

pass! {
    /// The pass that computes the destination.
    Forward
    /// The pass that computes the gradient of the source.
    BackwardData
    /// The pass that computes the gradients of the weights and the bias.
    BackwardWeights
}
