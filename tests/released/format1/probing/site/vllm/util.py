NAME = 'patched toy'
