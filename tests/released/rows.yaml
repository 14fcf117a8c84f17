format: 1
cases:
- name: layer_norm float32 forward in layer_norm.py:one_pass, out[0, 3] is -5480.4683 for -1.729547261418
  op: layer_norm
  dtype: float32
  mode: forward
  params: {eps: 1e-06}
  inputs:
    x:
    - [24477.375, 24477.3, 24476.926, 24469.895]
    - [14102.391, 14103.076, 14098.495, 14102.586]
- name: layer_norm float32 vjp in layer_norm.py:one_pass, vjp.x[0, 2] is -0.007023633 for 0.0001303582270826
  op: layer_norm
  dtype: float32
  mode: vjp
  params: {eps: 1e-06}
  inputs:
    x:
    - [10.561018, 2.2790275e-8, -84.03301, 9.392967e-7]
    - [64.719925, -17.077549, -1.0000007, -5.7773195e-6]
  grad:
  - [0.10794312, -0.10144427, -0.319886, 0.10582064]
  - [-3.5387354, -0.8272646, 0.6776389, -1.3263097]
