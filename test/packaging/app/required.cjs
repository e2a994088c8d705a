module.exports = require('spoolgc');
