<config>
  <label>
    <id>0</id>
    <name>unlabelled</name>
    <color>0 0 0</color>
    <root>void</root>
  </label>
  <label>
    <id>1</id>
    <name>road</name>
    <color>128 64 128</color>
    <root>ground</root>
  </label>
  <label>
    <id>2</id>
    <name>terrain</name>
    <color>152 251 152</color>
    <root>ground</root>
  </label>
  <label>
    <id>3</id>
    <name>building</name>
    <color>230 170 90</color>
    <moving>259</moving>
    <root>things</root>
  </label>
  <label>
    <id>4</id>
    <name>vegetation</name>
    <color>107 142 35</color>
    <moving>260</moving>
    <root>things</root>
  </label>
  <label>
    <id>6</id>
    <name>sidewalk</name>
    <color>210 180 140</color>
    <root>ground</root>
  </label>
</config>
