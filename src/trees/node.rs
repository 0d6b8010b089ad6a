//! One node of a tree, as it is saved.

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Node {
    pub feature: u32,
    /// A split's largest value that goes left, or a leaf's step.
    pub value: f32,
    /// The place of the left child in its tree, with the right one after it; 0 for a leaf.
    pub left: u32,
    pub missing_goes_right: u32,
}

impl Node {
    pub fn leaf(step: f32) -> Self {
        Self { feature: 0, value: step, left: 0, missing_goes_right: 0 }
    }

    pub fn split(feature: usize, threshold: f32, missing_goes_left: bool, left: usize) -> Self {
        Self {
            feature: feature as u32,
            value: threshold,
            left: left as u32,
            missing_goes_right: (!missing_goes_left).into(),
        }
    }

    #[inline(always)]
    pub fn is_leaf(self) -> bool {
        self.left == 0
    }
}
