//! Names of axes, and the rules by which results get theirs. The rules are PyTorch's for named tensors.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::graph::{Name, Names, Tensor};
use crate::error::{Error, Result, ensure, error};

impl Tensor {
    /// The same tensor, history included, with a name for each axis. `""` leaves an axis unnamed. A
    /// wrong number of names, or one that is given twice, is an error.
    ///
    /// Names follow views, element-wise operations, reductions and products. An operation that would
    /// line up axes of different names fails. Parameters and gradients have no names.
    ///
    /// ```
    /// let x = anydnn::Tensor::ones([3, 3])?.with_names(["batch", "feature"])?;
    /// assert_eq!(x.relu()?.sum_over([0], false)?.names(), [Some("feature")]);
    /// assert!(x.add(&x.transpose(0, 1)?).is_err());
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn with_names(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Tensor> {
        let to_name = |name: &str| (!name.is_empty()).then(|| name.into());
        let names = names.into_iter().map(|name| to_name(name.as_ref())).collect();
        self.renamed(Names(names)).map_err(|error| error.during("with_names"))
    }

    /// The same tensor with the names of one of its rank.
    #[cfg(feature = "onnx")]
    pub(crate) fn named_like(self, other: &Tensor) -> Tensor {
        Tensor { names: other.names.clone(), ..self }
    }

    fn renamed(&self, names: Names) -> Result<Tensor> {
        let dims = self.dims();
        let fits = names.0.len() == dims.len();
        ensure!(fits, ShapeMismatch, "names", "one for each of {dims:?}", "{names}");
        ensure!(names.are_distinct(), InvalidArgument, "names", "distinct ones", "{names}");
        Ok(Tensor { names: names.shared(), ..self.without_names() })
    }

    /// The same tensor, history included, with no axis named.
    ///
    /// ```
    /// let x = anydnn::Tensor::ones([3])?.with_names(["time"])?;
    /// assert_eq!(x.without_names().names(), [None]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    #[must_use]
    pub fn without_names(&self) -> Tensor {
        Tensor { data: self.data.clone(), origin: self.origin.clone(), names: None }
    }

    /// The name of each axis, or `None` for one that has none.
    ///
    /// ```
    /// let x = anydnn::Tensor::ones([2, 3])?.with_names(["batch", ""])?;
    /// assert_eq!(x.names(), [Some("batch"), None]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn names(&self) -> Vec<Option<&str>> {
        match &self.names {
            Some(names) => names.0.iter().map(Option::as_deref).collect(),
            None => vec![None; self.rank()],
        }
    }

    /// The number of the axis that has this name.
    ///
    /// ```
    /// let x = anydnn::Tensor::ones([2, 3])?.with_names(["batch", "class"])?;
    /// assert_eq!(x.sum_over([x.axis_named("class")?], false)?.dims(), [2]);
    /// assert!(x.axis_named("time").is_err());
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn axis_named(&self, name: &str) -> Result<usize> {
        self.names().iter().position(|&own| own == Some(name)).ok_or_else(|| {
            let names = Names::of(self);
            let name = name.escape_debug();
            error!(InvalidArgument, "name", "one of {names}", "'{name}'").during("axis_named")
        })
    }
}

/// How an operation's results get their names. Results that never have a gradient, such as a
/// batch's statistics, get none.
pub(crate) enum NameRule<'a> {
    /// They have none.
    Unnamed,
    /// Those of the first input. New leading axes have none.
    LikeInput,
    /// Those of all inputs, unified from the right.
    Unified,
    /// Axis `i` has the name of the input's axis `axes[i]`.
    Permuted(&'a [usize]),
    /// Those of the input, without these axes.
    Reduced(&'a [usize]),
    /// Those of the axes that stay intact when the input takes `dims`. If `replaced` is known, they
    /// are the input's axes outside it.
    Reshaped { dims: &'a [usize], replaced: Option<Range<usize>> },
    /// The unified batch axes of two factors, the rows of the first and the columns of the second.
    Product,
    /// Those of the product of the second and third inputs, unified with those of the first.
    AddedProduct,
    /// The input's leading axes and the weight's first, unified with those of a bias.
    Linear,
}

impl NameRule<'_> {
    /// The names of a result's last axes. This comes before the operation has checked its inputs, so
    /// where their ranks or its attributes are wrong it gives any names, and leaves the error to it.
    pub(super) fn infer(self, inputs: &[&Tensor]) -> Result<Option<Arc<Names>>> {
        let names_of = |input: usize| Names::of(inputs[input]);
        let names = match self {
            NameRule::Unnamed => return Ok(None),
            NameRule::LikeInput => return Ok(inputs[0].names.clone()),
            NameRule::Unified => names_of(0).unified_with(&inputs[1..])?,
            NameRule::Permuted(axes) => {
                let names = names_of(0);
                Names(axes.iter().map(|&axis| names.get(axis)).collect())
            }
            NameRule::Reduced(axes) => {
                let names = names_of(0);
                let kept = (0..names.0.len()).filter(|axis| !axes.contains(axis));
                Names(kept.map(|axis| names.get(axis)).collect())
            }
            NameRule::Reshaped { dims, replaced: Some(axes) } => {
                names_of(0).replaced(axes, dims.len())
            }
            NameRule::Reshaped { dims, replaced: None } => {
                names_of(0).reshaped(inputs[0].dims(), dims)
            }
            NameRule::Product => names_of(0).product(&names_of(1))?,
            NameRule::AddedProduct => {
                names_of(1).product(&names_of(2))?.unified_with(&inputs[..1])?
            }
            NameRule::Linear => names_of(0).linear(&names_of(1))?.unified_with(&inputs[2..])?,
        };
        Ok(names.shared())
    }
}

impl Names {
    fn of(tensor: &Tensor) -> Names {
        tensor.names.as_deref().cloned().unwrap_or_else(|| Names(vec![None; tensor.rank()]))
    }

    fn get(&self, axis: usize) -> Name {
        self.0.get(axis).cloned().flatten()
    }

    /// As a tensor holds them.
    fn shared(self) -> Option<Arc<Names>> {
        self.0.iter().any(Option::is_some).then(|| Arc::new(self))
    }

    /// For a result with `rank` axes, of which these are the last.
    pub(super) fn for_rank(self: &Arc<Self>, rank: usize) -> Option<Arc<Names>> {
        match rank.checked_sub(self.0.len())? {
            0 => Some(self.clone()),
            leading => Names([&vec![None; leading], &self.0[..]].concat()).shared(),
        }
    }

    fn are_distinct(&self) -> bool {
        let mut names = self.0.iter().enumerate();
        names.all(|(axis, name)| name.is_none() || !self.0[..axis].contains(name))
    }

    fn unified_with(self, tensors: &[&Tensor]) -> Result<Names> {
        let mut named = tensors.iter().filter_map(|tensor| tensor.names.as_deref());
        named.try_fold(self, |so_far, other| {
            unify(&so_far.0, &other.0).ok_or_else(|| clash(ALIGNED, &so_far, other))
        })
    }

    /// The contracted axes are not compared, as in PyTorch.
    fn product(&self, right: &Names) -> Result<Names> {
        let ([left_batch @ .., rows, _], [right_batch @ .., _, columns]) =
            (&self.0[..], &right.0[..])
        else {
            return Ok(Names(Vec::new()));
        };
        let mut names =
            unify(left_batch, right_batch).ok_or_else(|| clash(ALIGNED, self, right))?;
        names.0.extend([rows.clone(), columns.clone()]);
        if names.are_distinct() { Ok(names) } else { Err(clash(DISTINCT, self, right)) }
    }

    fn linear(&self, weight: &Names) -> Result<Names> {
        let mut names = self.clone();
        if let Some(last) = names.0.last_mut() {
            *last = weight.get(0);
        }
        if names.are_distinct() { Ok(names) } else { Err(clash(DISTINCT, self, weight)) }
    }

    /// With as many unnamed axes in place of `axes` as make `rank`. One in place of one is intact.
    fn replaced(mut self, axes: Range<usize>, rank: usize) -> Names {
        let count = rank + axes.len() - self.0.len();
        if axes.len() != 1 || count != 1 {
            self.0.splice(axes, vec![None; count]);
        }
        self
    }

    /// An axis is intact if it keeps its size, and the numbers of elements before and after it.
    /// Neighbours of size 1 are alike in that, so they keep their names only if none comes or goes.
    fn reshaped(&self, from: &[usize], to: &[usize]) -> Names {
        let place = |dims: &[usize], axis: usize| {
            [&dims[..axis], &dims[axis..=axis], &dims[axis + 1..]]
                .map(|sizes| sizes.iter().copied().fold(1, usize::saturating_mul))
        };
        let name_of = |axis: usize| {
            let alike = |dims: &[usize]| {
                let axes = 0..dims.len();
                Vec::from_iter(axes.filter(|&other| place(dims, other) == place(to, axis)))
            };
            let [old, new] = [from, to].map(alike);
            let index = new.iter().position(|&other| other == axis)?;
            if old.len() == new.len() { self.get(old[index]) } else { None }
        };
        Names((0..to.len()).map(name_of).collect())
    }
}

/// Lines two lists up from the right, where an unnamed axis matches any. `None` is a clash.
fn unify(left: &[Name], right: &[Name]) -> Option<Names> {
    let (longer, shorter) = if left.len() < right.len() { (right, left) } else { (left, right) };
    let mut names = Names(longer.to_vec());
    for (name, other) in names.0.iter_mut().rev().zip(shorter.iter().rev()) {
        if name.is_none() {
            name.clone_from(other);
        } else if other.is_some() && name != other {
            return None;
        }
    }
    // A name that the lists have at different places is now there twice.
    names.are_distinct().then_some(names)
}

const ALIGNED: &str = "ones that match, counting from the right";
const DISTINCT: &str = "ones that give the product no name twice";

fn clash(expected: &str, left: &Names, right: &Names) -> Error {
    error!(ShapeMismatch, "names", "{expected}", "{left} and {right}")
}

/// As a tuple in Python: `('N', None)`.
impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |name: &Name| match name {
            Some(name) => format!("'{}'", name.escape_debug()),
            None => "None".into(),
        };
        let texts = Vec::from_iter(self.0.iter().map(text));
        write!(f, "({}{})", texts.join(", "), if texts.len() == 1 { "," } else { "" })
    }
}
