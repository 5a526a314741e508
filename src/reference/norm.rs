//! Batch, group and layer normalization.

use super::post_ops::activation;
use crate::primitive::Activation;

/// Which elements share a mean and a variance. They are called a *set*.
#[derive(Clone, Copy, Debug)]
pub enum Sets {
    /// Each channel, over the whole batch.
    Channels,
    /// Each of this many runs of channels in each image.
    Groups(usize),
    /// Those that differ only along this many last axes.
    LastAxes(usize),
}

/// A normalization with its inputs.
#[derive(Clone, Copy, Debug)]
pub struct Normalization<'a> {
    /// The kind of normalization.
    pub sets: Sets,
    /// The source.
    pub src: &'a [f32],
    /// The source's dims.
    pub dims: &'a [usize],
    /// One for each channel, or for each element of the last axes.
    pub scale: &'a [f32],
    /// Likewise.
    pub shift: &'a [f32],
    /// What is added to the variance.
    pub epsilon: f32,
    /// What is applied last.
    pub activation: Option<Activation>,
}

/// The statistics of each set.
#[derive(Clone, Debug)]
pub struct Moments {
    /// The mean.
    pub mean: Vec<f64>,
    /// The biased variance.
    pub variance: Vec<f64>,
}

/// The results of a backward pass.
#[derive(Clone, Debug)]
pub struct NormGradients {
    /// That of the source.
    pub diff_src: Vec<f64>,
    /// That of the scale.
    pub diff_scale: Vec<f64>,
    /// That of the shift.
    pub diff_shift: Vec<f64>,
}

impl Normalization<'_> {
    /// The number of elements in the axes from `first` on.
    fn len_from(&self, first: usize) -> usize {
        self.dims[first..].iter().product()
    }

    /// The set of the element at row-major position `at`.
    fn set(&self, at: usize) -> usize {
        match self.sets {
            Sets::Channels => self.feature(at),
            Sets::Groups(groups) => at / (self.len_from(1) / groups),
            Sets::LastAxes(axes) => at / self.len_from(self.dims.len() - axes),
        }
    }

    /// Its place in the scale and the shift.
    fn feature(&self, at: usize) -> usize {
        match self.sets {
            Sets::Channels | Sets::Groups(_) => at / self.len_from(2) % self.dims[1],
            Sets::LastAxes(axes) => at % self.len_from(self.dims.len() - axes),
        }
    }

    fn mean_by_set(&self, value: impl Fn(usize) -> f64) -> Vec<f64> {
        let sets = self.src.len().checked_sub(1).map_or(0, |last| self.set(last) + 1);
        let weight = sets as f64 / self.src.len() as f64;
        let mut means = vec![0.0; sets];
        for at in 0..self.src.len() {
            means[self.set(at)] += value(at) * weight;
        }
        means
    }

    /// The statistics of the source.
    pub fn moments(&self) -> Moments {
        let src = |at: usize| f64::from(self.src[at]);
        let mean = self.mean_by_set(src);
        let variance = self.mean_by_set(|at| (src(at) - mean[self.set(at)]).powi(2));
        Moments { mean, variance }
    }

    fn deviation(&self, moments: &Moments, at: usize) -> f64 {
        (moments.variance[self.set(at)] + f64::from(self.epsilon)).sqrt()
    }

    fn normalized(&self, moments: &Moments, at: usize) -> f64 {
        (f64::from(self.src[at]) - moments.mean[self.set(at)]) / self.deviation(moments, at)
    }

    fn scaled_and_shifted(&self, moments: &Moments, at: usize) -> f64 {
        let feature = self.feature(at);
        self.normalized(moments, at) * f64::from(self.scale[feature])
            + f64::from(self.shift[feature])
    }

    fn activate(&self, x: f64) -> f64 {
        self.activation.map_or(x, |function| activation(function, x))
    }

    /// The destination. `residual` is added before the activation.
    pub fn forward(&self, residual: Option<&[f32]>) -> Vec<f64> {
        let moments = self.moments();
        let residual = |at: usize| residual.map_or(0.0, |residual| f64::from(residual[at]));
        (0..self.src.len())
            .map(|at| self.activate(self.scaled_and_shifted(&moments, at) + residual(at)))
            .collect()
    }

    /// The gradients. With `fixed_statistics`, the mean and the variance count as constants.
    pub fn backward(&self, diff_dst: &[f32], fixed_statistics: bool) -> NormGradients {
        /// Half the width of the central difference that gives the activation's slope.
        const STEP: f64 = 1e-7;
        let moments = self.moments();
        let positions = 0..self.src.len();
        let normalized: Vec<f64> =
            positions.clone().map(|at| self.normalized(&moments, at)).collect();

        let mut diff_scale = vec![0.0; self.scale.len()];
        let mut diff_shift = vec![0.0; self.shift.len()];
        let mut diff_normalized = Vec::new();
        for at in positions.clone() {
            let x = self.scaled_and_shifted(&moments, at);
            let slope = (self.activate(x + STEP) - self.activate(x - STEP)) / (2.0 * STEP);
            let gradient = f64::from(diff_dst[at]) * slope;
            let feature = self.feature(at);
            diff_scale[feature] += gradient * normalized[at];
            diff_shift[feature] += gradient;
            diff_normalized.push(gradient * f64::from(self.scale[feature]));
        }

        let through_mean = self.mean_by_set(|at| diff_normalized[at]);
        let through_variance = self.mean_by_set(|at| diff_normalized[at] * normalized[at]);
        let diff_src = positions.map(|at| {
            let set = self.set(at);
            let through_statistics = match fixed_statistics {
                true => 0.0,
                false => through_mean[set] + normalized[at] * through_variance[set],
            };
            (diff_normalized[at] - through_statistics) / self.deviation(&moments, at)
        });
        NormGradients { diff_src: diff_src.collect(), diff_scale, diff_shift }
    }
}
