# The built-in vNPU templates, with the figures of HAMi's chart and in the shape of its device config. Memory is in MB.
# A chip's resource is huawei.com/ and its commonWord, which is Ascend and its chipName unless it is given.
vnpus:
  - chipName: 910A
    memoryAllocatable: 32768
    aiCore: 30
    templates:
      - {name: vir02, memory: 2184, aiCore: 2}
      - {name: vir04, memory: 4369, aiCore: 4}
      - {name: vir08, memory: 8738, aiCore: 8}
      - {name: vir16, memory: 17476, aiCore: 16}
  - chipName: 910B2
    memoryAllocatable: 65536
    aiCore: 24
    aiCPU: 6
    templates:
      - {name: vir03_1c_8g, memory: 8192, aiCore: 3, aiCPU: 1}
      - {name: vir06_1c_16g, memory: 16384, aiCore: 6, aiCPU: 1}
      - {name: vir12_3c_32g, memory: 32768, aiCore: 12, aiCPU: 3}
  - &twenty_cores
    chipName: 910B3
    memoryAllocatable: 65536
    aiCore: 20
    aiCPU: 7
    templates:
      - {name: vir05_1c_16g, memory: 16384, aiCore: 5, aiCPU: 1}
      - {name: vir10_3c_32g, memory: 32768, aiCore: 10, aiCPU: 3}
  - {<<: *twenty_cores, chipName: 910B4-1}
  - {<<: *twenty_cores, chipName: Ascend910, commonWord: Ascend910C, superPod: true}
  - chipName: 910B4
    memoryAllocatable: 32768
    aiCore: 20
    aiCPU: 7
    templates:
      - {name: vir05_1c_8g, memory: 8192, aiCore: 5, aiCPU: 1}
      - {name: vir10_3c_16g, memory: 16384, aiCore: 10, aiCPU: 3}
  - chipName: 310P3
    commonWord: Ascend310P
    memoryAllocatable: 21527
    memoryCapacity: 24576
    aiCore: 8
    aiCPU: 7
    templates:
      - {name: vir01, memory: 3072, aiCore: 1, aiCPU: 1}
      - {name: vir02, memory: 6144, aiCore: 2, aiCPU: 2}
      - {name: vir04, memory: 12288, aiCore: 4, aiCPU: 4}
