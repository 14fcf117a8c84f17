format: 1
cases:
- name: div float32 forward in kernels.py:divide, out[0] is -inf for -0.8740572311986
  op: div
  dtype: float32
  mode: forward
  inputs:
    a: [1.220081e-39, 6.215162e-39, 1, 1.8508175e38]
    b: [-1.395882e-39, 6, 2.7388628e-32, 0.54390633]
- name: div float32 forward in kernels.py:divide, out[1] is 0.9595919 for 0.9595917080066
  op: div
  dtype: float32
  mode: forward
  inputs:
    a: [1.0912537e-16, 2.952898e38, 0.29154563, 7.299785e-19]
    b: [0.72257036, 3.0772441e38, 0.09718188, 7.299785e-19]
- name: div float32 forward in kernels.py:divide, out[1] is 7.9999995 for 8
  op: div
  dtype: float32
  mode: forward
  inputs:
    a: [1.8394513e17, -50425324, -3.1178587e38, 1.0776233e-38]
    b: [0.8167537, -6303165.5, -2.8227258, 6]
- name: div float32 forward in kernels.py:divide, out[0] is nan for -0
  op: div
  dtype: float32
  mode: forward
  inputs:
    a: [0, 0.007244059, 0.00016837532, -1.7254745e-19]
    b: [-1.420914e-39, 0.5640915, 0.82983273, -6.23914e24]
- name: div float32 jvp in kernels.py:divide, jvp[3] is -inf for 0
  op: div
  dtype: float32
  mode: jvp
  inputs:
    a: [2.635056e28, 3.16102e38, 7480726528, 3.3051744e38]
    b: [-2.3146738e28, 6.3220403e37, 0.50807244, -2.8251486e38]
  tangents:
    a: [3.4077501, -3.4535975, 5.3079324e-20, 3.3051744e38]
    b: [-0.8073408, -0.42413703, 4.9535085e-35, -2.8251486e38]
- name: div float32 jvp in kernels.py:divide, jvp[1] is 1.1984279 for -2.615618987383e-39
  op: div
  dtype: float32
  mode: jvp
  inputs:
    a: [6.1770304e-25, 2.7106597e38, -1, -3.13403e38]
    b: [5.80966e-25, 2.7061835e38, 1.3512936e28, -0.92100877]
  tangents:
    a: [-4.338906, -1.9062624, 5.790564e-34, -3.13403e38]
    b: [0.23427033, -1.1964489, 3.5630678e12, -0.92100877]
- name: div float32 vjp in kernels.py:divide, vjp.b[1] is inf for 1.926118524945e33
  op: div
  dtype: float32
  mode: vjp
  inputs:
    a: [-3.0899328e38, 3.364769e-33, -1, 859168833536]
    b: [1.8004014e38, 3.968897e-33, 7.880254e29, 0.9820762]
  grad: [0.32256877, -9.017111, -1.3489927e-10, -0.56659067]
- name: div float32 vjp in kernels.py:divide, vjp.b[3] is 0 for 3.862886443227e-25
  op: div
  dtype: float32
  mode: vjp
  inputs:
    a: [-0, 91891630080, 2.3341664e38, -4.0908514e24]
    b: [7.8817747e-13, 0.72925586, 1.7427127e38, 3.2987082e24]
  grad: [9.935552, 0.41250283, 1.4698073e-6, 1.0275099]
- name: div float32 vjp in kernels.py:divide, vjp.b[3] is 0 for 5.961196879154e-39
  op: div
  dtype: float32
  mode: vjp
  inputs:
    a: [-7.1995476e22, -0, 1.9548525e18, 2.1089497e38]
    b: [-6.772194e22, -2.5946616e-14, 0.54362136, -1.902953e38]
  grad: [8.159166, -9.1163025, 46201.938, -1.0235838]
- name: div float32 vjp in kernels.py:divide, vjp.b[1] is nan for 0
  op: div
  dtype: float32
  mode: vjp
  inputs:
    a: [-2.9975633e38, 0, -7.783985e-14, 6.97167e-39]
    b: [-0.8809046, 2e-44, -2.5946616e-14, 6]
  grad: [0.06506769, -1.8500662, -0.08885505, -15.33425]
