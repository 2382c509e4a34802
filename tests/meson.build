# Tests spend far longer compiling than running.
test_options = ['optimization=0']

subdir('support')

subdir('base')
subdir('hw')
subdir('fw')
subdir('hcq')
subdir('mm')
subdir('usb')
subdir('mock')
subdir('amdgcn')
subdir('nv')
subdir('mock_amd')
subdir('am')
subdir('compiler')
subdir('mock_nv')
subdir('ptx')
subdir('tensor_ops')
subdir('models')
subdir('onnx')
subdir('features')
subdir('fuzz')
